"""Formats of microscopes, scanners and telescopes: one adapter over a library for each."""
