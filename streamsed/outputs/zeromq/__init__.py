"""Publishing over ZeroMQ."""
