import pytest

from sm_killed import SizeError
from sm_killed.core.formulas.limits import check_size


def test_a_term_of_allowed_width_is_refused_in_too_many_rows():
    check_size("site", columns=400, rows=1_000_000)
    with pytest.raises(SizeError, match="400 columns in 2,000,000 rows"):
        check_size("site", columns=400, rows=2_000_000)
