"""The cases of `stock`. Each module lists its own in CASES, by their names."""
