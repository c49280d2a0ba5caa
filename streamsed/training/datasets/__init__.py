"""Reading data sets and label files, for training and for evaluation."""
