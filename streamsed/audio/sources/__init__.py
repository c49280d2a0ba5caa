"""Microphones, streams, pipes and recordings."""
