"""What any program needs: files, text, URLs, logs. It knows nothing of sound."""
