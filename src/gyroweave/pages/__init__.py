"""What the self-contained HTML reports share."""
