"""Weak-label training on whole clips, as in the paper."""
