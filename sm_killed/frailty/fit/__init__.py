"""The maximum likelihood estimates: gamma, nonparametric, and with a few atoms."""
