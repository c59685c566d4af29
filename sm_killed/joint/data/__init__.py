"""From tables to a validated panel, on a time axis."""
