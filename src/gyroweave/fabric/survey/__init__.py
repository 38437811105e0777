"""Measures the nodes and pairs of a cluster, and names what is slow.

Nothing is imported here, because every rank of a survey loads this package and needs no NumPy.
"""
