"""The model classes that users fit and subclass, and their adapter to statsmodels."""
