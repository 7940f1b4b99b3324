"""Upscaling what `io` reads: a picture, a file, and directories of files."""
