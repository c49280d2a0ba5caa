"""The SQLite file of past events. docs/history.md describes its tables."""
