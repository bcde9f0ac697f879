"""Every command's settings. A field is a flag and a config key, and its docstring is its help."""
