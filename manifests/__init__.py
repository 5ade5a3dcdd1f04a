"""Reads, overlays, signs and checks Gramine manifests. Nothing here is public."""
