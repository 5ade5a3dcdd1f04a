"""The pass `memory`, which finds what fills each of Gramine's enclaves, and who asked for it.

It runs a debug copy whose LibOS has a helper of sgxprof's in it (probe/libos/). That helper sends
"notices" to sgxprof when the program maps memory, reaches its peak, or is refused.
"""
