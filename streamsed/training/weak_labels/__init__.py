"""Weak-label training on whole recordings, as in the paper."""
