"""Explains the overhead of programs that are written with Intel's SGX SDK, and advises on it."""
