"""Works out from a memory profile what fills an enclave, who asked for it, and how it grew.

Memory is "reserved" as soon as it is mapped, and "touched" once the program has used its page.
"""
