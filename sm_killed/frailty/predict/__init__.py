"""Survival, hazard, remaining life and simulated cohorts, at an estimate."""
