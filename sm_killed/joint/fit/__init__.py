"""Maximum likelihood.

`estimation` runs a fit: `search` picks the best of several `starts`, `optimizer`
maximizes from there, `curvature` confirms the maximum, and `record` keeps the outcome.
"""
