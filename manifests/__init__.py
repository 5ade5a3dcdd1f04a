"""Reads, checks, edits and signs Gramine manifests, the TOML files that configure an enclave.

The settings files of the other runtimes are read here too. No name in this package is
part of sgxprof's public interface.
"""
