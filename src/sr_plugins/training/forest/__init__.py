"""Training of the forests."""
