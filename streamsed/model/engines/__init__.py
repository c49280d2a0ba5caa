"""Running a model's network for many sources at once."""
