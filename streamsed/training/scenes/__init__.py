"""Strong-label training on scenes that are mixed afresh for every batch."""
