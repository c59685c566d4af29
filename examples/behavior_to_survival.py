"""From a raw behavior log to a fitted aging model and a prediction.

The 27 flies are simulated: eating falls as a hidden aging process rises, and that
process also kills. The chart goes to output/.

    python examples/behavior_to_survival.py
"""

from pathlib import Path

import sm_killed as sk

# About 3 million bouts. For the 114 million frames, one fly at a time, give
# layout="frames" and stream=True here, and leave out duration= below.
log, lifespans = sk.datasets.simulate_behavior_log(n=27, rng=0)

daily = sk.summarize_behavior(
    log,
    subject="fly",
    time="time",
    state="behavior",
    duration="seconds",
    birth=lifespans.set_index("fly")["birth"],
    hours=(7, 19),
)
print(daily.summary())

output = Path("output")
output.mkdir(exist_ok=True)
daily.plot_event_history(lifespans, event="died").savefig(output / "event_history.png")

print("\nThe summaries most associated with survival")
print(daily.screen(lifespans, event="died").head().round(4))

flies = daily.to_frame(lifespans, "eating", event="died")
model = sk.KilledRandomWalk.from_formula(
    "eating ~ window",
    flies,
    subject="subject",
    time="window",
    duration="duration",
    event="event",
    variance="eating_var",
)
results = model.fit()
print()
print(results.summary())

alive = flies[flies["duration"] > 60]
forecast = results.predict_survival(alive, at=60, horizons=[20, 40])
forecast["lived to"] = alive.groupby("subject")["duration"].first()
print("\nThe chance of living 20 and 40 more days, from eating up to day 60")
print(forecast.sort_values("lived to").round(2))
