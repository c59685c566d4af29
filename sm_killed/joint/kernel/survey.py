"""Find once, for all histories, what a model and a job let the kernel skip.

A model with random effects alone is *static*: the state at any time is a known function
of the first. Its transitions are folded into the loadings, so that the sites may come
in any order. The Gaussian ones are put first, where they are settled.
"""

from typing import Any

from ...core.tables import Integers
from .compiling import helper, inlined
from .records import NOISE, TRANSITION, Coefficients, Ledger, Work
from .transitions import FORMS, form

# The forms of a chain of integrals: 1, the gap, and half its square.
CONSTANT, LINEAR, QUADRATIC = (form(0, j) for j in range(3))


@inlined
def _is_chain(entry: Any) -> bool:
    """Tell whether an entry keeps a state as it is, or integrates an earlier one."""
    if entry.layer != TRANSITION or entry.varies or entry.coefficient != 1:
        return False
    if entry.row == entry.column:
        return entry.form == CONSTANT
    return entry.row > entry.column and LINEAR <= entry.form <= QUADRATIC


@helper
def survey(
    forms: Integers,
    c: Coefficients,
    varying: Coefficients,
    may_fold: bool,
    work: Work,
    ledger: Ledger,
) -> None:
    """List the entries of a move, and mark the derivatives that are needed.

    `varying` is zero where no parameter moves a coefficient. The filter's states are
    those at the sites' own times unless `may_fold`.
    """
    m, outline = len(c.initial_mean), work.outline[0]
    outline.transition_varies = outline.noise_varies = False
    count, is_static = 0, may_fold and len(c.rates) > 0
    for group in range(3):  # the transition's links, its diagonal, and the noise
        layer = NOISE if group == 2 else TRANSITION
        values = c.state_cov if layer == NOISE else c.transition
        moved = varying.state_cov if layer == NOISE else varying.transition
        for i in range(m):
            for j in range(m):
                is_zero = values[i, j] == 0 and moved[i, j] == 0
                # Noise that happens to be zero must not change the order of the draws.
                is_static &= layer == TRANSITION or forms[NOISE, i, j] == 0
                if is_zero or (layer == TRANSITION and (i == j) != (group == 1)):
                    continue
                entry, count = work.entries[count], count + 1
                entry.layer, entry.row, entry.column = layer, i, j
                entry.form, entry.coefficient = forms[layer, i, j], values[i, j]
                entry.varies = moved[i, j] != 0 or entry.form > FORMS
                outline.transition_varies |= entry.varies and layer == TRANSITION
                outline.noise_varies |= entry.varies and layer == NOISE
                is_static &= _is_chain(entry)
        if group == 0:
            outline.links = count
    outline.entries = count
    outline.is_static = is_static and count - outline.links == m

    for predictor in range(len(c.scale)):
        needs_state = outline.transition_varies
        for j in range(c.loading.shape[1]):
            for i in range(m):
                ledger.loading[predictor, j, i] = c.loading[predictor, j, i]
                needs_state |= varying.loading[predictor, j, i] != 0
        ledger.needs_state[predictor] = needs_state
