"""The standard alarm signals, found by their timing alone, whatever the network says."""
