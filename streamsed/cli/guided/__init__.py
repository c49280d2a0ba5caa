"""`streamsed setup`: its questions, and the file that it writes."""
