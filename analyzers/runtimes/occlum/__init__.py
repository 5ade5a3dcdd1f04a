"""Explains the overhead of programs under Occlum, a library OS for SGX enclaves."""
