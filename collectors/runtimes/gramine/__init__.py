"""Runs programs under Gramine, and collects what its loader, its log and its profiler show."""
