import pytest

from rtsid import InputError, Rig, Track


@pytest.mark.parametrize(
    ("given", "values"),
    [
        (300, [300, 300, 300, 300]),
        ("-1.5e2", [-150, -150, -150, -150]),
        ("300/500@20", [300, 500, 500, 500]),
        ("300 / 500@20s / ~100@40", [300, 500, 300, 100]),
        ("0/~400@40", [0, 200, 300, 400]),
        ([(0, 1), (25, 2)], [1, 1, 2, 2]),
        ({0: 1, 25: 2}, [1, 1, 2, 2]),
        (lambda time_s: 2 * time_s, [0, 40, 60, 200]),
    ],
)
def test_a_schedule_gives_its_values(given, values):
    setpoints = Track({"speed": given}).setpoints
    assert [setpoints.at(time_s)[0] for time_s in (0, 20, 30, 100)] == values


@pytest.mark.parametrize(
    "text", ["speed=", "speed=fast", "speed=nan", "speed=1/2", "speed=1/2@5/3@5", "speed=1/2@x", "speed=1/2@-1"]
)
def test_a_wrong_schedule_is_refused_with_the_syntax(text):
    with pytest.raises(InputError, match="300/500@20"):
        Track.parse([text])


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        (["300"], "name=value"),
        (["speed=1", "speed=2"], "two set-points"),
        (["speed=1", "SPEED=2"], "two set-points"),
        (["rpm=300"], "The outputs are: speed, amps"),
        (["speed=300/950@10"], "950, is outside 0:900"),
        (["speed=300", "amps=1"], "2 set-points and 1 driven"),
    ],
)
def test_set_points_that_do_not_fit_the_rig_are_refused_before_it_is_driven(texts, message):
    with pytest.raises(InputError, match=message):
        Track.parse(texts).start(Rig(["speed=0:900", "amps"], ["pwm=0:255"]), print)


def test_a_wrong_change_is_refused_and_changes_nothing():
    track = Track({"speed": 300})
    track.start(Rig(["speed=0:900"], ["pwm=0:255"]), print)
    for name, value in (("speed", 1000), ("speed", None), ("rpm", 1)):
        with pytest.raises(InputError):
            track.setpoints[name] = value
    assert track.setpoints == {"speed": 300}
