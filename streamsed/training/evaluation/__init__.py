"""Scoring detections against a reference."""
