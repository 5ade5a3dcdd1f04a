"""Runs that others measured on real SGX: their figures, the fit of the costs, and its score."""
