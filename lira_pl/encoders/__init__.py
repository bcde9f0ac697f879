"""From pixels and prompts to named sets of features. `extractor.FeatureExtractor` is the way in."""
