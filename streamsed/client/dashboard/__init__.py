"""The terminal dashboard, a subscriber like any other."""
