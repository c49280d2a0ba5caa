"""Following a daemon from another program."""
