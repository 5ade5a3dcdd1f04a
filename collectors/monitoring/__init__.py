"""Follows all the enclaves of a machine from outside, for as long as they run."""
