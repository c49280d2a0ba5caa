"""Where messages go: ZeroMQ, MQTT, history, clips, metrics."""
