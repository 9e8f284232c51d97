import io
from types import SimpleNamespace

import pytest
import tclab
from helpers.boards import Link, Script, TclabBoard

from rtsid.control.track import Track
from rtsid.errors import InputError


def test_the_tclab_package_gets_the_same_from_our_stand_in_with_the_same_words(monkeypatch):
    board, heard = TclabBoard(), io.BytesIO()
    board.advance(2)
    port = SimpleNamespace(write=lambda data: (heard.write(data), board.receive(data)), readline=board.take)
    port.flush = port.close = port.isOpen = lambda: None
    monkeypatch.setattr(tclab.tclab, "find_arduino", lambda name: ("port", "Uno"))
    monkeypatch.setattr(tclab.tclab, "serial", SimpleNamespace(Serial=lambda **_: port))
    monkeypatch.setattr(tclab.tclab, "time", SimpleNamespace(sleep=lambda _: None))
    with tclab.TCLab() as lab:
        lab.Q1(12.5)
        assert lab.scan() == pytest.approx((21, 21, 12.5, 0), abs=0.5)

    link = Link(TclabBoard(), protocol="tclab")
    link.run(lambda sample: [12.5, 0], seconds=3)
    assert set(link.port.written.splitlines()) <= set(heard.getvalue().splitlines())


def test_unarmed_it_only_asks_questions():
    link = Link(TclabBoard(), protocol="tclab")
    assert link.run(seconds=20).samples == pytest.approx(20, abs=1)
    assert set(link.port.written.split()) == {b"VER", b"T1", b"T2", b"R1", b"R2"}


def test_a_board_that_is_no_tclab_gets_one_message():
    with pytest.raises(InputError, match="does not answer as a TCLab"):
        Link(Script([]), protocol="tclab").run()


@pytest.mark.slow
def test_a_temperature_is_learned_and_held_from_nothing():
    board = TclabBoard()
    result = Link(board, protocol="tclab", outputs=["T1"], inputs=["Q1=0:100"]).run(
        Track({"T1": 45}), seconds=1800, refine=True
    )
    assert (result.fault, result.missed) == (None, 0)
    assert board.model.scan()[::2] == pytest.approx((45, 0), abs=1)
