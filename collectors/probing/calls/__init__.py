"""The session for a host program that makes named calls into its enclaves, as with Intel's SDK.

`runtime.py` says what each runtime must add.
"""
