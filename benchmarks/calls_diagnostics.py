"""The checks of a joint model, for the benchmark of all calls."""

from itertools import count

import matplotlib.pyplot as plt
from calls_joint import flies, long_lives, mostly_missing, on_fit, patients, short_lives

import sm_killed as sk

SEEDS = count()  # a new seed each time, so that no pool of null subjects is reused


def window(res):
    """Return a landmark and a horizon that suit the cohort."""
    return {"at": round(res.model.lifetime / 2), "horizon": round(res.model.lifetime)}


def whiteness(res, data):
    res.__dict__.pop("_innovations", None)
    return (
        res.test_normality(),
        res.test_serial_correlation(),
        res.test_heteroskedasticity(),
    )


def drawn(plot):
    def work(res, data):
        figure = plot(res)
        figure.canvas.draw()
        plt.close(figure)

    return work


CHECKS = {
    **{
        f"test_fit, {kind}": lambda res, data, k=kind: res.test_fit(k, rng=next(SEEDS))
        for kind in ("population", "subject", "average")
    },
    "test_association": lambda res, data: res.test_association(),
    "accuracy": lambda res, data: res.accuracy(data, **window(res)),
    "calibration": lambda res, data: res.calibration(data, **window(res)),
    "cross_validate": lambda res, data: sk.cross_validate(res, **window(res)),
    "r_squared": lambda res, data: res.r_squared(),
    "innovations": lambda res, data: res.innovations(data),
    "martingale_residuals": lambda res, data: res.martingale_residuals(),
    "tests of the innovations": whiteness,
    "plot_markers": drawn(lambda res: res.plot_markers()),
    "plot_aging": drawn(lambda res: res.plot_aging()),
    "plot_population": drawn(lambda res: res.plot_population()),
    "plot_remaining_life": drawn(lambda res: res.plot_remaining_life()),
    "plot_prediction": drawn(lambda res: res.plot_prediction(1)),
    "plot_calibration": drawn(lambda res: res.plot_calibration(**window(res))),
    "plot_diagnostics": drawn(lambda res: res.plot_diagnostics()),
}
CALLS = [
    *(
        on_fit(name, make, work)
        for make in (flies, patients)
        for name, work in CHECKS.items()
    ),
    *(
        on_fit(name, make, CHECKS[name])
        for make in (long_lives, short_lives, mostly_missing)
        for name in ("test_fit, subject", "test_association", "martingale_residuals")
    ),
]
