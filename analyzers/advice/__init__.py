"""Turns the measured causes of an enclave's slowdown into advice on what to change.

A rule is a function that takes an `AdviceContext`, and yields `Advice` only where the evidence
supports it. This package has the rules that hold for any enclave runtime, and ranks the advice.
The rules of one runtime are with its model, under `analyzers/runtimes`.
"""
