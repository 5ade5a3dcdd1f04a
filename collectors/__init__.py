"""Runs programs and parses what they write. Nothing here is public."""
