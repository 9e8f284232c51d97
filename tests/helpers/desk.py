"""A user at a desk, with a log."""

import numpy as np

import rtsid


class Desk:
    """Writes a log, and runs `fit` and `tune` on it."""

    def __init__(self, cli, folder):
        self.cli, self.log, self.model = cli, folder / "log.csv", folder / "model"

    def fit(self, dt, y, u=None, *flags, **others):
        columns = {"time (s)": dt * np.arange(len(y)), "y": y} | ({} if u is None else {"u": u}) | others
        np.savetxt(self.log, np.column_stack([*columns.values()]), "%.9g", ",", header=",".join(columns), comments="")
        return self.fit_again(*([] if u is None else ["--inputs", "u"]), *flags)

    def fit_again(self, *flags):
        self.said = self.cli("fit", self.log, "--outputs", "y", "--save", self.model, "--overwrite", *flags)
        assert self.said.status == 0, self.said.err
        return rtsid.load(self.model)

    def tune(self, *flags):
        outcome = self.cli("tune", self.model, "--json", *flags)
        assert outcome.status == 0, outcome.err
        return outcome.json
