"""Forecasts what a program would cost in a Gramine enclave, from a run of it without SGX.

docs/forecast.md explains the method.
"""
