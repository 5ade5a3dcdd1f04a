"""Counts and stacks of a Gramine program, which can be read while it runs.

`launched_session` follows a program that sgxprof starts, with the probe (its counting library)
preloaded into Gramine's loader. `attached_session` follows one that is running already, without the
probe. The other modules serve those two.
"""
