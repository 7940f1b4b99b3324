"""Threads, compilation, SIMD vectors, atomic files, progress and the time budget."""
