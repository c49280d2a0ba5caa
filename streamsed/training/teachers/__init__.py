"""Larger networks whose knowledge is distilled into the streaming one. They are never shipped."""
