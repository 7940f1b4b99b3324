"""Training of the shipped `restore`."""
