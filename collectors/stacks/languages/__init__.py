"""Reads the frames of Python, Java, JavaScript and Go, which the C unwinder cannot read alone."""
