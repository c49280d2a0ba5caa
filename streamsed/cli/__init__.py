"""The command line, one module for each command.

Commands import what they need when they run, so that `--help` answers at once.
"""
