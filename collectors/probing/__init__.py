"""Sessions, which read the counts of an enclave's program while it runs.

A probe is a small C library that sgxprof preloads into the program, and that counts into memory
which the two share. This package has what the sessions of all runtimes have in common. The
sessions themselves are in `runtimes/gramine/probing/` and, for the runtimes whose calls are counted
by name, in `calls/`.
"""
