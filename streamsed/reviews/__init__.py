"""What people said of events, and the models that were learnt from it."""
