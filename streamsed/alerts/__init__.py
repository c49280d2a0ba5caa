"""Getting events to people and programs, through outages. docs/alerts.md is the manual."""
