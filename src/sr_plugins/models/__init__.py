"""The built-in models. Each maps a normalised float32 plane to a larger one."""
