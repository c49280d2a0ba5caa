"""Figures, drawn with matplotlib from the `plot` extra."""
