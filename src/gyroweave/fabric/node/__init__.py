"""One node: its health, and where its ranks belong.

This runs before every rank and around every job, so it loads neither NumPy nor MPI.
"""
