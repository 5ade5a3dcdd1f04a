"""Explains the overhead of programs that are built with Open Enclave, or with EGo on top of it."""
