"""Answers from runs: loading, scans, plots and reports."""
