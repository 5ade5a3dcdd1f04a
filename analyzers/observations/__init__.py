"""Describes what a recording shows of a program in an enclave, in terms that fit any runtime.

A runtime's model fills in an `Observations` (observed.py), and the `budget` package turns that into
seconds of overhead for each cause.
"""
