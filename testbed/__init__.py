"""What tests and benchmarks build on: sounds, child processes and real servers, on loopback."""
