from .bench import Bench as Bench
from .bench import BoardStatus as BoardStatus
from .board_under_test import play as play
from .faults import Fault as Fault
from .inprocess import EmulatedPort as EmulatedPort
from .process import Emulator as Emulator
