# The timing loops of the fabric benchmarks.
