"""Standard errors, profiles, the bootstrap, bounds and the test of fit."""
