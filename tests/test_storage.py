import pickle

import pandas as pd
import pytest

from sm_killed import storage

DATES = pd.to_datetime(["2024-03-30 12:00", "2024-03-31 12:00", None])


@pytest.mark.parametrize(
    "column",
    [
        pd.Categorical(["low", "high", None], ["low", "mid", "high"], ordered=True),
        pd.Categorical([2, 1, 2], [2, 1]),
        DATES,
        DATES.tz_localize("Europe/Berlin"),
        DATES - DATES[0],
        [True, False, True],
    ],
    ids=["ordered", "unordered", "dates", "zoned dates", "spans", "booleans"],
)
def test_a_column_comes_back_as_it_was_without_naming_pandas(column):
    frame = pd.DataFrame({"column": column})
    saved = pickle.dumps(storage.pack(frame))
    assert b"pandas" not in saved
    pd.testing.assert_frame_equal(storage.unpack(pickle.loads(saved)), frame)


def test_a_file_from_the_next_format_asks_for_an_upgrade():
    with pytest.raises(ValueError, match="Upgrade sm_killed"):
        storage.restore(storage.FORMAT_VERSION + 1, "BehaviorSummary", {})
