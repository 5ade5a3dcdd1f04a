"""The experiment engine: runs a program in several ways, and compares the times.

`record`, `tune`, `sweep`, `bench` and `calibrate` all run on it.

- `experiment.py` interleaves the arms, which are the ways of running, and keeps every measurement.
- `parameters.py` changes a command's arguments, environment, manifest or CPUs, to make an arm.
- `runner.py` makes a single run, with its preparation and its input.
- `data_guard.py` refuses a run that would repeat what the user's own run did to their data.

A new kind of experiment makes its arms and says when it is settled. It needs no loop of its own.
"""
