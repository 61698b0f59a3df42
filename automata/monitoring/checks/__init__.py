"""The checks of the anomaly detector. Each finds the least expected rule outcome at each step."""
