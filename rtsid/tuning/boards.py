"""The controllers that people have: each one's arithmetic, its units, and the lines to type into it.

docs/tuning.md names the file in each project's source that a form was checked against.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from rtsid.errors import InputError
from rtsid.tuning.pid import AntiWindup, Filter, Gains, PidForm

_FULL_PWM = 255
_MARLIN_PERIOD_S = 0.164
_MARLIN_K1 = 0.95  # the share of its smoothed derivative that it keeps in each period
_MARLIN_FULL_POWER = 127.5  # in its reports, which give half of its PID's output
_KLIPPER_SMOOTH_TIMES_S = (1.0, 2.0, 4.0)
_FILTER_SHARES = (0, 0.1, 0.3)  # the filters to try, as shares of the derivative time
_LONGEST_AVERAGE = 64  # periods


class Setting(NamedTuple):
    """What a board is told. The gains are in its units."""

    gains: Gains
    period_s: float
    limits: tuple[float, float]
    reverse: bool
    output: str

    @property
    def kp_ki_kd(self) -> str:
        return ", ".join(f"{gain:g}" for gain in self.gains[:3])

    @property
    def filter_weight(self) -> str:
        """That of each new reading in a low-pass filter."""
        return f"{self.period_s / self.gains.filter_s:.3g}"


class Board(NamedTuple):
    name: str
    form: PidForm
    lines: Callable[[Setting], Iterator[str]]
    """Gives what the user must type."""
    period_s: float | None = None
    """Its own, if it has one."""
    full_output: float | None = None
    """What full power is to its gains. None if they are in the units of the log."""
    offers_on_measurement: bool = False
    fixed_filters_s: Sequence[float] = ()
    """The only filters that it may be given, with its default first."""
    heats_only: bool = False

    @property
    def default_filter_s(self) -> float:
        return self.fixed_filters_s[0] if self.fixed_filters_s else 0.0

    def filters_s(self, derivative_s: float, period_s: float) -> Sequence[float]:
        """The filters worth trying with this derivative time. They span whole periods, and 0 is none."""
        spans = [round(share * derivative_s / period_s) for share in _FILTER_SHARES]
        if self.form.filter is Filter.AVERAGE:
            spans = [min(span, _LONGEST_AVERAGE) for span in spans]
        return self.fixed_filters_s or [span * period_s * (span > 1) for span in spans]


def _arduino(setting: Setting) -> Iterator[str]:
    mode, direction = "P_ON_M" if setting.gains.on_measurement else "P_ON_E", "REVERSE" if setting.reverse else "DIRECT"
    yield "For the Arduino PID library (PID_v1):"
    yield f"  PID pid(&Input, &Output, &Setpoint, {setting.kp_ki_kd}, {mode}, {direction});"
    yield f"  pid.SetSampleTime({round(1000 * setting.period_s)});  // in setup(), before pid.SetMode(AUTOMATIC)"
    yield "  pid.SetOutputLimits({:g}, {:g});".format(*setting.limits)
    if setting.gains.filter_s:
        weight = setting.filter_weight
        yield f"  Input += {weight} * (reading - Input);  // once in each sample time, before pid.Compute()"


def _simple_pid(setting: Setting) -> Iterator[str]:
    signed = setting._replace(gains=setting.gains.times(-1 if setting.reverse else 1))
    mode = ", proportional_on_measurement=True" if setting.gains.on_measurement else ""
    limits = "({:g}, {:g})".format(*setting.limits)
    yield f"For simple-pid, called every {setting.period_s:g} s:"
    yield f"  pid = PID({signed.kp_ki_kd}, sample_time=None, output_limits={limits}{mode})"
    if setting.gains.on_measurement:
        yield "  # Its integral has to undo Kp times the step within the limits, so --on-error is often far quicker."
    if setting.gains.filter_s:
        yield f"  smoothed += {setting.filter_weight} * (reading - smoothed)  # then call pid(smoothed)"


def _klipper(setting: Setting) -> Iterator[str]:
    gains = setting.gains
    yield "For Klipper, in the heater's section of printer.cfg. Remove any values that SAVE_CONFIG put at its end."
    yield from ("  control: pid", f"  pid_Kp: {gains.kp:g}", f"  pid_Ki: {gains.ki:g}", f"  pid_Kd: {gains.kd:g}")
    yield f"  smooth_time: {gains.filter_s:g}"


def _marlin(setting: Setting) -> Iterator[str]:
    bed = setting.output == "B" or "bed" in setting.output.casefold()
    terms = " ".join(
        f"{letter}{gain:.6f}".rstrip("0").rstrip(".") for letter, gain in zip("PID", setting.gains, strict=False)
    )
    yield f"For Marlin's {'bed (M301 for a hot end)' if bed else 'hot end (M304 for the bed)'}; M500 saves them:"
    yield f"  {'M304' if bed else 'M301'} {terms}"


def _esphome(setting: Setting) -> Iterator[str]:
    output, low, high = ("cool_output", -1, 0) if setting.reverse else ("heat_output", 0, 1)
    yield f"For ESPHome's PID climate, with a {output} and a sensor that updates every {setting.period_s:g} s:"
    yield "  control_parameters:"
    for name, gain in zip(("kp", "ki", "kd"), setting.gains, strict=False):
        yield f"    {name}: {gain:.12f}".rstrip("0").rstrip(".")
    yield from (f"    min_integral: {low}", f"    max_integral: {high}")
    yield f"    derivative_averaging_samples: {max(round(setting.gains.filter_s / setting.period_s), 1)}"


def _wpilib(setting: Setting) -> Iterator[str]:
    low, high = setting.limits
    yield "For WPILib's PIDController:"
    yield f"  PIDController pid = new PIDController({setting.kp_ki_kd}, {setting.period_s:g});"
    yield "  pid.setIntegratorRange({:g}, {:g});".format(*((0 - high, 0 - low) if setting.reverse else (low, high)))
    if setting.gains.filter_s:
        yield f"  smoothed += {setting.filter_weight} * (measurement - smoothed);"
    reading = "smoothed" if setting.gains.filter_s else "measurement"
    yield f"  output = MathUtil.clamp({'-' * setting.reverse}pid.calculate({reading}, setpoint), {low:g}, {high:g});"


BOARDS = {
    board.name: board
    for board in (
        Board("arduino", PidForm(anti_windup=AntiWindup.SHARED), _arduino, offers_on_measurement=True),
        Board("simple-pid", PidForm(), _simple_pid, offers_on_measurement=True),
        Board(
            "klipper",
            PidForm(Filter.DERIVATIVE, AntiWindup.FREEZE),
            _klipper,
            period_s=0.3,
            full_output=_FULL_PWM,
            fixed_filters_s=_KLIPPER_SMOOTH_TIMES_S,
            heats_only=True,
        ),
        Board(
            "marlin",
            PidForm(Filter.DERIVATIVE, working_range=10),
            _marlin,
            period_s=_MARLIN_PERIOD_S,
            full_output=_FULL_PWM,
            fixed_filters_s=[_MARLIN_PERIOD_S / (1 - _MARLIN_K1)],
            heats_only=True,
        ),
        Board("esphome", PidForm(Filter.AVERAGE), _esphome, full_output=1),
        Board("wpilib", PidForm(derivative_on_error=True), _wpilib, period_s=0.02),
    )
}


def full_power(name: str, unit: str, highest: float) -> float:
    """The input's value at full power, where the log leaves no doubt. A step to 100 may be of 100 or of 255."""
    if name.rstrip("0123456789").endswith("@"):  # as Marlin labels a heater's power
        return _MARLIN_FULL_POWER
    if unit == "%":
        return 100
    if 0 < highest <= 1 or highest == _FULL_PWM:
        return max(highest, 1)
    raise InputError(
        f'this board\'s gains depend on the value of "{name}" at full power. Give it, as in --limits 0:255.'
    )
