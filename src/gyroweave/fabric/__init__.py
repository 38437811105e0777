"""Measuring and qualifying the cluster under any MPI program. Knows no physics."""
