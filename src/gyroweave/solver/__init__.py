"""The time step, its diagnostics, and whole runs."""
