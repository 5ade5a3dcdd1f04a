"""Says how long a server's requests took, and what the slowest of them did that the others did not.

counting.py decides which exchanges are requests, activities.py divides the time of one slow request,
stalls.py finds what the slow ones have in common, and summary.py puts the result together.
"""
