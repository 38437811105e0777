"""Self-contained HTML pages. They need no network, no script and no LaTeX, and text stays text."""

from gyroweave.pages.page import Cell, Page, Tone

__all__ = ["Cell", "Page", "Tone"]
