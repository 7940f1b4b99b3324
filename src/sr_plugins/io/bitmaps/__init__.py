"""Formats of single images and animations, which are decoded and encoded in one piece."""
