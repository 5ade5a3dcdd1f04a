"""The model of a host program whose ECALLs and OCALLs were counted by name, as with Intel's SDK.

`terms.py` says what each runtime must add.
"""
