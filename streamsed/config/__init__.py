"""What a user can set, and where things are kept."""
