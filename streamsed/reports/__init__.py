"""`streamsed report`: events with clock times, from recordings or from the history."""
