"""Explains the overhead of programs under Occlum, a library OS for SGX enclaves.

All of this follows from reading Occlum's source. It has never been run against Occlum itself.
"""
