"""Sources of labelled images or features, and the few-shot episodes drawn from them."""
