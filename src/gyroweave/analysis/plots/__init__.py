"""Pictures of results. Each function draws on an empty figure from `pages.figures`."""
