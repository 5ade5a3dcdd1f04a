"""Tries advice on signed copies, and keeps what measures faster. docs/tune.md explains how."""
