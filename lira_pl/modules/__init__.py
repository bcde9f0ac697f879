"""The LightningModules, and the Trainers and processes that run them."""
