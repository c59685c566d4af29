"""Find once, for all histories, what a model and a job let the kernel skip.

A transition is mostly the identity, and its *links* are the entries that differ. If it
is triangular, they are listed in an order in which they can be applied in place: one on
the diagonal scales a state, and any other adds a multiple of one state to another.

A model with random effects alone is *static*: the state at any time is a known function
of the first. Its transitions are folded into the loadings, so that the sites may come
in any order. The Gaussian ones are put first, where they are settled.
"""

from ...core.tables import Integers
from .compiling import helper, inlined
from .records import NOISE, TRANSITION, Coefficients, Ledger, Work
from .transitions import FORMS, form

# The forms of a chain of integrals: 1, the gap, and half its square.
CONSTANT, LINEAR, QUADRATIC = (form(0, j) for j in range(3))
_LINKS, _REST, _NOISE = range(3)  # the groups of entries, in order


@inlined
def _list_entries(
    forms: Integers, c: Coefficients, varying: Coefficients, work: Work
) -> None:
    """List the entries of a move that differ from zero, or that parameters move."""
    m, outline = len(c.initial_mean), work.outline[0]
    is_lower = is_upper = True
    for i in range(m):
        for j in range(i):
            is_lower &= c.transition[j, i] == 0
            is_upper &= c.transition[i, j] == 0
    outline.is_triangular, outline.entries = is_lower or is_upper, 0
    for group in range(3):
        layer = NOISE if group == _NOISE else TRANSITION
        values = c.state_cov if group == _NOISE else c.transition
        moved = varying.state_cov if group == _NOISE else varying.transition
        for turn in range(m * m):
            i, j = divmod(m * m - 1 - turn if is_lower else turn, m)
            value, its_form = values[i, j], forms[layer, i, j]
            is_link = value != (i == j) or (i == j and its_form > CONSTANT)
            is_wanted = value != 0 or moved[i, j] != 0
            if group != _NOISE:
                is_wanted = is_link if group == _LINKS else is_wanted and not is_link
            if is_wanted:
                entry = work.entries[outline.entries]
                entry.layer, entry.row, entry.column = layer, i, j
                entry.form, entry.coefficient = its_form, value
                entry.varies = moved[i, j] != 0 or its_form > FORMS  # as a rate may
                outline.entries += 1
        if group == _LINKS:
            outline.links = outline.entries


@helper
def survey(
    forms: Integers,
    c: Coefficients,
    varying: Coefficients,
    may_fold: bool,
    work: Work,
    ledger: Ledger,
) -> None:
    """Outline a model, and mark the derivatives that are needed.

    `varying` is zero where no parameter moves a coefficient. The filter's states are
    those at the sites' own times unless `may_fold`.
    """
    _list_entries(forms, c, varying, work)
    m, outline = len(c.initial_mean), work.outline[0]
    outline.transition_varies = outline.noise_varies = False
    outline.is_static = may_fold and outline.is_triangular and len(c.rates) > 0
    for k in range(outline.entries):
        entry = work.entries[k]
        outline.transition_varies |= entry.varies and entry.layer == TRANSITION
        outline.noise_varies |= entry.varies and entry.layer == NOISE
        # A static model's transition keeps each state, and adds its integrals.
        if entry.row == entry.column:
            outline.is_static &= entry.form == CONSTANT
        else:
            outline.is_static &= LINEAR <= entry.form <= QUADRATIC
        outline.is_static &= entry.coefficient == 1 and not entry.varies
        outline.is_static &= entry.layer == TRANSITION
    for i in range(m):  # noise that happens to be zero must not change the draws
        outline.is_static &= forms[NOISE, i, i] == 0

    for predictor in range(len(c.scale)):
        needs_state = outline.transition_varies
        for j in range(c.loading.shape[1]):
            for i in range(m):
                ledger.loading[predictor, j, i] = c.loading[predictor, j, i]
                needs_state |= varying.loading[predictor, j, i] != 0
        ledger.needs_state[predictor] = needs_state
