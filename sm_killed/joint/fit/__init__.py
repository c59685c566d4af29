"""Maximum likelihood.

`estimation` runs a fit. `search` picks the best of several `runs`, which begin at
`starts` and at the `separate` fits. Each is a `climb`: the `optimizer` moves from
`point` to point, within the `region` where its approximation has been checked.
`confirmation` measures the `curvature` at the top, `runaway` names what has no maximum,
and `record` keeps the outcome.
"""
