"""People, sounds and rooms, as the settings page and `streamsed setup` change them."""
