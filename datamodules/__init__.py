"""The LightningDataModules, which draw few-shot episodes and training batches."""
