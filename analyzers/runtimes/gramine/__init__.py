"""Analyses recordings of programs that run in Gramine, a library operating system for enclaves."""
