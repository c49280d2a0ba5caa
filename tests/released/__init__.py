"""What each release stored and offered, frozen, and the tests that it still holds."""
