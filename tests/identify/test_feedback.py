import pytest
from helpers import closed_loops, short_rigs


def noticed(recording):
    return any("controller" in note for note in short_rigs.identify(recording.train).model().notes)


@pytest.mark.slow
@pytest.mark.parametrize("rig", ["lag", "lag under PI"])
@pytest.mark.parametrize("excitation", ["two levels", "two set-points"])
def test_a_load_is_not_read_back_from_the_inputs(rig, excitation):
    """With two levels of excitation, a curved member could decode the output from the input alone."""
    model, error, _ = closed_loops.judge(closed_loops.record(rig, excitation, "quick"))
    assert error < 0.15
    assert model.gains["y0", "u0"].value == pytest.approx(1, rel=0.15)


@pytest.mark.parametrize("rig", [short_rigs.regulated, short_rigs.servo, short_rigs.balancing])
def test_a_controller_is_noticed(rig):
    assert noticed(short_rigs.record(rig, 400))


@pytest.mark.slow
@pytest.mark.parametrize("rig", [short_rigs.furnace, short_rigs.flexible_arm, short_rigs.tanks, short_rigs.coupled])
def test_none_is_seen_in_open_loop(rig):
    assert not noticed(short_rigs.record(rig, 400))
