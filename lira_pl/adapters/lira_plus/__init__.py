"""lira-plus, this project's own training-free adapter."""
