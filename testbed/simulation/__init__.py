"""Random histories of a home whose every part fails, with the real alerts on a fake clock."""
