"""The work behind the checks of a fitted joint model, whose calls are in `checks`."""
