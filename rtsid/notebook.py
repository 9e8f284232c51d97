"""Lets an object show itself in a notebook."""

import importlib


class Displayed:
    def _repr_html_(self) -> str:
        # The one import that points up the layers: only a notebook ever calls this.
        return str(importlib.import_module("rtsid.report.notebook").html(self))
