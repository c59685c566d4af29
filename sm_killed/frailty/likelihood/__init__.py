"""From lifetimes and parameters to a log-likelihood, under each law of frailty."""
