"""Making models: data sets, scenes, training loops, calibration, teaching."""
