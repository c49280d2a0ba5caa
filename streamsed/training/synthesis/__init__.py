"""Sounds made from nothing, for labels with few recordings and for the demo."""
