"""Turns observations into a budget, which gives the seconds of overhead that each cause has.

`stages.build_budget` is the entry point, and docs/method.md explains the method.
"""
