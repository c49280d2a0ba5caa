"""The long-running process: configuration, workers, supervision."""
