"""Reads the recordings of each runtime that can run a program in an enclave.

A subpackage holds what is particular to one runtime: Gramine, Intel's SDK or Occlum. The modules
beside them hold what all have in common.
"""
