"""A model folder, and running what is in it."""
