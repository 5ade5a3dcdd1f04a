"""The analysis behind `record --prove`, which measures a saving by adding to its cost.

- `targets.py` chooses the OCALLs or traps to delay, and says what one of them costs.
- `slope.py` finds how the time of a run rises with the delay.
- `savings.py` turns the two into a saving, says what limits it, and ranks the advice by it.
"""
