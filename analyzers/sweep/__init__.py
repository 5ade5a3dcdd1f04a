"""Turns the recordings of a sweep into its points, and finds where their curve bends."""
