"""Reads the text that users already have, such as logs, bug reports and terminal sessions.

`sgxprof import` takes a file through three steps. `pastes` splits it into the output of each
command, `pasted_runs` has the `readers` find the figures in each, and `sides` decides which run
was made under SGX. `safe_text` chooses the lines that may be stored.
"""
