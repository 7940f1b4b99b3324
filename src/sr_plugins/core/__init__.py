"""The call and its rules: axes, values, tiling and lazy arrays."""
