"""From samples to physical parameters."""

from rtsid.discern.cdn import CDN, GradientDescent
from rtsid.discern.discerner import Discerner
from rtsid.discern.discernment import Discernment, for_plant
from rtsid.discern.protocols import Protocol
from rtsid.discern.published import train_published
from rtsid.discern.rehearsal import Conditions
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
