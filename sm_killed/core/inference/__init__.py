"""Covariances, tests and profile likelihoods, for every model."""
