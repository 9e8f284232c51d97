from .fitting import Fit as Fit
from .fitting import fit as fit
from .samples import Samples as Samples
from .samples import read_samples as read_samples
from .sources import read_table as read_table
from .table import Table as Table
