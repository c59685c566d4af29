"""The results classes, which users get from `fit` and save."""
