"""Simulated raw logs, in the design of the experiment in Pavlov (2010, chapter 3).

Nothing here is measured: the thesis's logs are not public, and the rates are invented
to give a similar picture.
"""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from ..core import tables
from ..core.parallel import Seed, compiled, seeds
from ..core.tables import Floats, Integers
from ..exceptions import SizeError

STATES = ["resting", "moving", "walking", "flying", "drinking", "eating"]
RESTING, MOVING, WALKING, FLYING, DRINKING, EATING = range(6)
# Transitions a minute in daylight, from the row's behavior to the column's. Of the last
# row only the sum is kept: see `_plant`.
RATES = np.array(
    [
        [0.0, 0.9, 1.2, 0.15, 0.004, 0.08],
        [5.0, 0.0, 0.0, 0.3, 0.02, 0.3],
        [3.0, 0.0, 0.0, 0.6, 0.02, 0.3],
        [8.0, 4.0, 12.0, 0.0, 0.0, 0.0],
        [3.0, 1.0, 3.0, 0.0, 0.0, 0.0],
        [1.5, 0.5, 1.0, 0.0, 0.0, 0.0],
    ]
)
BIRTH = pd.Timestamp("2010-01-01").as_unit("ns")
FRAMES_A_SECOND, FRAMES_A_DAY, NANOSECONDS = 5, 432_000, 200_000_000
GOMPERTZ_LEVEL, GOMPERTZ_RATE = 0.0013, 0.022  # of model I in the thesis's Table 6.2
CERTAIN_DEATH = 50  # a higher log hazard changes nothing, and might overflow
# Each behavior has a mood: an AR(1) process in the log of the rates into it.
MOOD_SD, MOOD_AR = 0.2, 0.5
FADING = [0.008, 0.012]  # the daily fall in the log rates into walking and flying
# The rates out of rest are multiplied by the first at night. By day the factor rises
# from the second, at dawn and dusk, to twice that at noon.
NIGHT_ACTIVITY, DAWN_ACTIVITY = 0.25, 0.6
DAWN, DUSK = 7, 19
LIKELIEST_EXIT = 0.9  # rates that sum to more would be no chance in a frame
HALTED = 0.02  # the chance that maintenance takes a fly's whole day
FORGOTTEN = 3_000  # frames after which the chain has forgotten its state
LONGEST = 400  # days; a fly that outlives them is censored
# Bounds on the log of appetite. Past the first a fly would start to eat within a few
# frames, so its meals lengthen instead; past the second, one outlasts a day.
FASTEST, HUNGRIEST = 4.0, 14.0
CORRECTIONS = 4  # each leaves under a tenth of the error in a day's logit
MAX_ROWS, MAX_FLIES = 200_000_000, 1_000_000
# To foresee the rows: about the days in a life, the frames in a bout, and the bouts
# that a look of so many frames shows.
USUAL_DAYS, USUAL_FRAMES, BOUTS_A_LOOK = 100, 50, 1.5


def simulate_behavior_log(
    n: int = 27,
    *,
    layout: str = "bouts",
    association: float = 0.2,
    loading: float = -0.14,
    watch: float = 10,
    cages: int = 9,
    days: int | None = None,
    stream: bool = False,
    rng: Seed = None,
) -> tuple[Any, pd.DataFrame]:
    """Simulate flies filmed at five frames a second, from birth to death.

    Each fly moves among six behaviors as a Markov chain whose rates follow a daily
    cycle. A hidden aging process V, a random walk with one standard step a day, sets
    its hazard, ``0.0013 exp(0.022 day + association V)``, and how often it starts to
    eat. Walking and flying fade with age alike in all flies.

    Parameters
    ----------
    n : int
        The number of flies.
    layout : {"bouts", "frames"}
        The two describe the same behavior for the same `rng`. At the defaults there
        are about 3 million bouts, or over 100 million frames.
    association : float
        The effect of aging on the log hazard.
    loading : float
        The effect of aging on the logit of a day's time spent eating. It acts on the
        rates into eating, and on the length of meals once those are very high.
    watch : float
        The seconds for which the camera stays on a cage.
    cages : int
        The cages that a camera watches in turn. With 1 there is no blind time.
    days : int, optional
        End the study, and censor the survivors, after this many days.
    stream : bool
        Return an iterator with one DataFrame a fly, in place of one table.
    rng : int or Generator, optional

    Returns
    -------
    log : DataFrame or iterator of DataFrames
        ``fly``, ``time`` (timestamps), ``behavior`` and, for bouts, ``seconds``.
    lifespans : DataFrame
        ``fly``, ``birth``, ``lifespan`` (the day of death or censoring) and ``died``.
    """
    tables.choice("layout", layout, ["bouts", "frames"])
    last = LONGEST if days is None else min(days, LONGEST)
    _check_keywords(n, cages, last, watch, association, loading)
    visit = round(watch * FRAMES_A_SECOND)
    _check_size(n, cages, last, visit, layout, stream)
    fly_seeds = seeds(rng, int(n))
    lives = (_live(np.random.default_rng(s), association, int(last)) for s in fly_seeds)
    lifespan, died = np.array([(len(aging), dead) for aging, dead in lives]).T
    lifespans = pd.DataFrame(
        {"fly": np.arange(1, int(n) + 1), "birth": BIRTH, "lifespan": lifespan}
    ).assign(died=died)

    def log_of(index: int) -> pd.DataFrame:
        random = np.random.default_rng(fly_seeds[index])
        aging, dead = _live(random, association, int(last))
        # A death leaves at least a hundredth of its day.
        end = int((len(aging) - dead * random.uniform(0, 0.99)) * FRAMES_A_DAY)
        halted = (random.random(len(aging)) < HALTED) & (np.arange(len(aging)) > 0)
        schedule = int(index % cages * visit), visit, int(cages * visit), end
        rates = _rates(random, loading * aging)
        return _table(index + 1, _film(random, rates, halted, *schedule), layout)

    logs = (log_of(index) for index in range(int(n)))
    return logs if stream else pd.concat(logs, ignore_index=True), lifespans


def _check_keywords(
    n: int, cages: int, days: int, watch: float, association: float, loading: float
) -> None:
    are_whole = all(x >= 1 and x == int(x) for x in (n, cages, days))
    if not (are_whole and 0.4 <= watch <= 86_400):  # from two frames to a day
        raise ValueError(
            "n, cages and days must be whole numbers from 1, and watch from 0.4 to "
            "86,400 seconds."
        )
    if not np.isfinite(association) or not abs(loading) <= 1:
        raise ValueError("association must be finite, and loading from -1 to 1.")


def _check_size(
    n: int, cages: int, days: int, visit: int, layout: str, stream: bool
) -> None:
    """Refuse a log that would not fit in memory, before any of it is simulated."""
    frames_a_row = 1 if layout == "frames" else min(visit, USUAL_FRAMES) / BOUTS_A_LOOK
    rows = n * min(days, USUAL_DAYS) * (FRAMES_A_DAY / cages / frames_a_row)
    if n > MAX_FLIES or (not stream and rows > MAX_ROWS):
        raise SizeError(
            f"One table holds up to {MAX_ROWS:,} rows, and a stream a million flies. "
            "Give stream=True, or fewer flies or days."
        )


def _live(
    random: np.random.Generator, association: float, last: int
) -> tuple[Floats, bool]:
    """Return the aging process on each day lived, and whether the fly died."""
    aging = random.normal(size=LONGEST).cumsum()
    exponent = GOMPERTZ_RATE * np.arange(1, LONGEST + 1) + association * aging
    hazard = GOMPERTZ_LEVEL * np.exp(exponent.clip(max=CERTAIN_DEATH))
    survived = int(np.searchsorted(hazard.cumsum(), random.exponential()))
    return aging[: min(survived + 1, last)], survived < last


def _rates(random: np.random.Generator, appetite: Floats) -> Floats:
    """Return the chance of each transition in a frame: (days, hours, from, to)."""
    days = len(appetite)
    entry = random.normal(0, MOOD_SD, (days, len(STATES)))
    for day in range(1, days):
        entry[day] += MOOD_AR * entry[day - 1]
    entry[:, RESTING] = 0
    entry[:, [WALKING, FLYING]] -= np.outer(np.arange(days), FADING)

    hour = np.arange(24) + 0.5
    sun = np.sin(np.pi * (hour - DAWN) / (DUSK - DAWN)) ** 2
    daylight = DAWN_ACTIVITY + DAWN_ACTIVITY * sun
    activity = np.where((hour > DAWN) & (hour < DUSK), daylight, NIGHT_ACTIVITY)
    rates = np.tile(RATES / 60 / FRAMES_A_SECOND, (days, 24, 1, 1))
    rates[:, :, RESTING] *= activity[:, None]
    rates *= np.exp(entry)[:, None, None, :]
    return _plant(rates, appetite.clip(-HUNGRIEST, HUNGRIEST))


def _plant(rates: Floats, appetite: Floats) -> Floats:
    """Change the rates so that each day's logit of eating rises by its `appetite`.

    The fly leaves a meal for each behavior as often as it came from it. It then
    divides the rest of its time alike, however much it eats.
    """
    among = rates[..., :EATING, :EATING]
    balance = among.swapaxes(-1, -2) - np.eye(EATING) * among.sum(-1, keepdims=True)
    balance[..., RESTING, :] = 1  # the shares of time sum to 1
    time = np.linalg.solve(balance, np.eye(EATING)[RESTING])
    starting = time * rates[..., :EATING, EATING]
    ending = rates[..., EATING, :].sum(axis=-1)
    log_odds = np.log(starting.sum(axis=-1) / ending)

    def daily_logit(rise: Floats) -> Floats:
        return logit(expit(log_odds + rise[:, None]).mean(axis=1))

    # Hours differ, so a day's logit rises a little less than each hour's.
    rise, wanted = appetite.copy(), daily_logit(0 * appetite) + appetite
    for _ in range(CORRECTIONS):
        rise += wanted - daily_logit(rise)
    sooner = rise.clip(max=FASTEST)
    rates[..., EATING] *= np.exp(sooner)[:, None, None]
    longer = log_odds + (rise - sooner)[:, None]
    rates[..., EATING, :EATING] = starting / np.exp(longer)[..., None]
    return rates


@compiled
def _film(
    random: np.random.Generator,
    chances: Floats,
    halted: np.ndarray,
    offset: int,
    visit: int,
    period: int,
    end: int,
) -> Integers:
    """Run the chain; return the first frame, frames and state of each bout filmed.

    The camera comes at frame `offset`, stays for `visit`, and returns every `period`.
    """
    bouts = [(0, 0, 0)][:0]  # empty, with a type that numba can see
    hour_frames = FRAMES_A_DAY // 24
    frame, state = 0, RESTING
    while frame < end:
        wait = (offset - frame) % period
        if FORGOTTEN < wait <= period - visit:
            frame += wait - FORGOTTEN
            continue
        hour = frame // hour_frames
        exits = chances[hour // 24, hour % 24, state]
        total = exits.sum()
        rate = -np.log1p(-min(total, LIKELIEST_EXIT))
        leaves = frame + 1 + int(random.exponential() / rate)
        stop = min(leaves, (hour + 1) * hour_frames, end)
        opens = frame - (frame - offset) % period
        while opens < stop and not halted[hour // 24]:
            first = max(opens, frame)
            last = stop if period == visit else min(opens + visit, stop)
            if first < last:
                bouts.append((first, last - first, state))
            opens = stop if period == visit else opens + period
        if stop == leaves:
            state = _choose(exits, random.random() * total)
        frame = stop
    result = np.empty((len(bouts), 3), np.int64)
    for row, bout in enumerate(bouts):
        result[row] = bout
    return result


@compiled(inline="always")
def _choose(chances: Floats, draw: float) -> int:
    """Return the state at which the running sum of the chances passes a draw."""
    state = 0
    while draw >= chances[state] and state < len(chances) - 1:
        draw, state = draw - chances[state], state + 1
    return state


def _table(fly: int, bouts: Integers, layout: str) -> pd.DataFrame:
    first, frames, state = bouts.T
    if layout == "frames":
        first = np.repeat(first - frames.cumsum() + frames, frames)
        first += np.arange(len(first))
        state = np.repeat(state.astype(np.int8), frames)
    columns = {
        "fly": np.full(len(first), fly, np.int32),
        "time": (first * NANOSECONDS + BIRTH.value).view("M8[ns]"),
        "behavior": pd.Categorical.from_codes(state, STATES),
    }
    if layout == "bouts":
        columns["seconds"] = frames / FRAMES_A_SECOND
    return pd.DataFrame(columns, copy=False)
