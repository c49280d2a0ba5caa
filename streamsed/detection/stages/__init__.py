"""Everything that gives a label a score. `scorer.py` has their list."""
