"""The text that printers and oscilloscopes write."""

import numpy as np
import pytest

from rtsid.logs import read_samples, read_table
from rtsid.logs.text.lines import LineReader

HOT = np.round(22 + 1.5 * np.arange(300), 2)
POWER = 127 - np.arange(300) % 100
REPORTS = {
    "asked for": "ok T:{:.2f} /200.00 B:23.10 /0.00 @:{} B@:0\n",
    "unasked": " T:{:.2f} /200.00 B:23.10 /0.00 @:{} B@:0\necho:busy: processing\n",
    "octoprint": "Send: M105\nRecv: ok T:{:.2f} /200.00 B:23.10 /0.00 @:{} B@:0\n",
    "two hot ends": "T:{:.2f} /200.00 B:23.10 /0.00 T0:20.00 /200.00 T1:25.00 /0.00 @:{} B@:0 @0:0 @1:0\n",
    "raw readings": "T:{:.2f} /200.00 (3901.00) B:23.10 /0.00 (3890.50) @:{} B@:0\n",
    "prusa": "T:{:.2f}/200.00 B:23.10/0.00 A:35.81/0.00 @:{} B@:0 HBR@:0\n",
}


def reports(form):
    """While a printer waits for its temperature, it adds a countdown."""
    lines = [form.format(*row) for row in zip(HOT, POWER, strict=True)]
    return "".join(
        line.replace("B@:0\n", f"B@:0 W:{'?9'[k % 2]}\n") if k > 99 else line for k, line in enumerate(lines)
    )


@pytest.mark.parametrize("form", REPORTS.values(), ids=REPORTS)
def test_marlins_reports_from_a_file_and_from_a_port(tmp_path, form):
    (tmp_path / "log").write_text(reports(form))
    table = read_table(tmp_path / "log")
    assert (table["T"].tolist(), table["@"].tolist()) == (HOT.tolist(), POWER.tolist())
    assert [table[name][-1] for name in ("T_target", "B", "B_target", "B@")] == [200, 23.1, 0, 0]
    assert (table.units["T"], table.gaps.any()) == ("°C", False)
    records = LineReader(["T", "@"]).feed(b"start\n" + reports(form).encode())
    assert [values[names.index("T")] for names, values, _ in records] == HOT.tolist()


def test_a_hot_end_that_warms_evenly_is_no_clock(cli, tmp_path):
    (tmp_path / "log").write_text(reports(REPORTS["unasked"]))
    assert cli("inspect", tmp_path / "log", "--json").json["time"] is None


def test_octoprints_serial_log_has_the_time(tmp_path):
    stamps = [f"2026-03-04 10:{k // 30:02}:{2 * k % 60:02},120 - Recv:  " for k in range(300)]
    lines = reports(REPORTS["asked for"]).splitlines(keepends=True)
    (tmp_path / "log").write_text("".join(stamp + line for stamp, line in zip(stamps, lines, strict=True)))
    samples = read_samples(tmp_path / "log", "T", "@")
    assert (samples.dt, samples.y[:, 0].tolist()) == (2, HOT.tolist())


@pytest.mark.parametrize(
    ("header", "channel"),
    [("x-axis,1,2\nsecond,Volt,Volt", "2"), ("Source,CH1,CH2\nSecond,Volt,Volt", "CH2")],
    ids=["keysight", "siglent"],
)
def test_an_oscilloscopes_two_header_rows(tmp_path, header, channel):
    rows = "".join(f"{0.005 * k - 1:+.6E},{POWER[k]:+.6E},{HOT[k]:+.6E}\n" for k in range(300))
    (tmp_path / "log").write_text(f"{header}\n{rows}")
    samples = read_samples(tmp_path / "log", channel)
    assert (samples.dt, samples.y[:, 0].tolist(), samples.units) == (0.005, HOT.tolist(), {channel: "Volt"})


def test_rigols_time_comes_from_its_header(tmp_path):
    rows = "".join(f"{k},{POWER[k]:.2e},{HOT[k]:.4e},\n" for k in range(300))
    (tmp_path / "log").write_text(f"X,CH1,CH2,Start,Increment,\nSequence,Volt,Volt,-6.0e-02,2.0e-04\n{rows}")
    samples = read_samples(tmp_path / "log", "CH2")
    assert (samples.dt, samples.y[:, 0].tolist(), samples.units) == (2e-4, HOT.tolist(), {"CH2": "Volt"})


def test_klippers_log_has_its_time_and_its_heaters_names(tmp_path):
    settings = "".join(f"[heater_{k}]\nmax_temp = 250\npid_kp = {k}.5\n\n" for k in range(2000))
    stats = [
        f"Stats {500 + 0.9 * k + 60 * (k > 199):.1f}: gcodein=0 mcu: mcu_awake=0.01 freq=16000378 "
        f"{'chamber: temp=27.9 ' * (k > 199)}heater_bed: target=0 temp=22.0 pwm=0.000  print_time=9.0 "
        f"extruder: target=200 temp={HOT[k]} pwm={POWER[k] / 1000:.3f} sysload=0.10\nMove queue: 3\n"
        for k in range(300)
    ]
    (tmp_path / "klippy.log").write_text(f"Starting Klippy...\n{settings}{''.join(stats)}")
    samples = read_samples(tmp_path / "klippy.log", "extruder.temp", "extruder.pwm")
    assert (samples.dt, samples.y[:, 0].tolist(), np.flatnonzero(samples.gaps).tolist()) == (0.9, HOT.tolist(), [200])
    assert np.isnan(read_table(tmp_path / "klippy.log")["chamber.temp"]).sum() == 200
