"""Fit a joint model and a frailty mixture. All data here are simulated."""

import numpy as np
import pandas as pd

import sm_killed as sk

print("The first run compiles the kernels, which takes about half a minute.\n")

# A hidden aging process lowers each simulated fly's eating, and kills it.
flies = sk.datasets.simulate_fruit_flies(n=27, model="I", rng=0)
joint = sk.KilledRandomWalk.from_formula(
    "eating ~ day", flies, subject="fly", time="day", duration="lifespan"
).fit()
print(joint.summary())
print("\nRemaining life of three simulated flies, if alive on day 50:")
print(joint.remaining_life(flies, at=50).head(3).round(1), end="\n\n")

# One in five simulated animals is ten times hardier than the rest.
rng = np.random.default_rng(0)
frailty = np.where(rng.random(5000) < 0.2, 1e-5, 1e-4)
lives = pd.DataFrame({"age": (rng.exponential(size=5000) / frailty) ** (1 / 3)})
mixture = sk.FrailtyMixture.from_formula("age ~ 1", lives, shape=3).fit()
print(mixture.summary())
