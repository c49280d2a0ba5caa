"""Getting sound in: files, microphones, streams and pipes, as 16 kHz mono."""
