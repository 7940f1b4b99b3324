"""Training: `train` for a user's own images, and the trainers of the built-in models."""
