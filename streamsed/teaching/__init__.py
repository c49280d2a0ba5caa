"""Adding and correcting labels from a few examples, without PyTorch."""
