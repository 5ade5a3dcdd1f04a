"""Measures a process from outside, with Linux's own tools, whichever enclave runtime it uses.

"Host" is SGX's term for all that lies outside an enclave. Most modules here define an `Instrument`,
which is an object that watches one run of the user's program and adds its figures to the result.
"""
