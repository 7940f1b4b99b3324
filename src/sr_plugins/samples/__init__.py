"""Patches and pairs from arrays and files, downsampling and noise."""
