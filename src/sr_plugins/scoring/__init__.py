"""Evaluation, checks and held-out reports, with their metrics and baselines."""
