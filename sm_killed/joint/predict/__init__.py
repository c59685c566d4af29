"""Hidden states, survival curves, remaining life and simulated cohorts."""
