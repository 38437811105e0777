"""The release. `pyproject.toml` states it too, and a test keeps the two equal."""

__version__ = "0.1.0"
