"""Finds when a program was slow, what its threads waited for, and where it was stuck.

These modules read a run's timeline, which records over time what each thread did.
"""
