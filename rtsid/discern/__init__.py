"""From samples to a plant's physical parameters.

On the tick, by a bank of extended Kalman filters (`discerner.py`) or a context discerning network (`cdn.py`). From a
whole log, by maximum likelihood (`batch.py`).
"""

from rtsid.discern.cdn import CDN, GradientDescent
from rtsid.discern.discerner import Discerner
from rtsid.discern.discernment import Discernment, for_plant
from rtsid.discern.protocols import Protocol
from rtsid.discern.published import train_published
from rtsid.discern.simulated_runs import Conditions
from rtsid.discern.training import train

__all__ = [
    "CDN",
    "Conditions",
    "Discerner",
    "Discernment",
    "GradientDescent",
    "Protocol",
    "for_plant",
    "train",
    "train_published",
]
