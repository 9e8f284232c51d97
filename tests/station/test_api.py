import contextlib
import json
import socket
import tempfile
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import pytest
from helpers.live_run import Run, tracking, until
from prometheus_client.parser import text_string_to_metric_families

import rtsid

READS = ["/", "/api/status", "/api/history", "/api/model", "/api/report", "/api/gains", "/metrics", "/absent"]
ORDERS = ["/api/setpoints", "/api/stop"]


@pytest.fixture(scope="module")
def run(model):
    with tempfile.TemporaryDirectory() as folder, tracking(folder, model, "--serve", 0, "--record=r") as (run, _):
        yield run
        assert "Traceback" not in run.printed
        assert run.token.encode() not in Path(folder, "r").read_bytes()


def connect(run):
    return socket.create_connection(("127.0.0.1", urlsplit(run.site).port))


def test_it_listens_on_loopback_alone(run):
    listening = [line.split()[1:4:2] for line in Path("/proc/net/tcp").read_text().splitlines()]
    port = f":{urlsplit(run.site).port:04X}"
    assert [local for local, state in listening if local.endswith(port) and state == "0A"] == [f"0100007F{port}"]


def test_every_request_needs_the_token_and_another_site_gets_nothing_even_with_it(run):
    wrong = [
        {},
        {"Authorization": f"Bearer {run.token[:-1]}"},
        {"Authorization": "é"},
        {"Cookie": f"token={run.token}"},
    ]
    foreign = [{"Authorization": f"Bearer {run.token}", "Origin": site} for site in ("http://example.test", "null")]
    for route in READS + ORDERS:
        body = {"speed": 1} if route in ORDERS else None
        answers = [run.request(route, body, headers) for headers in wrong + foreign]
        assert [status for status, _, _ in answers] == [401] * 4 + [403] * 2
        assert not any("Access-Control-Allow-Origin" in headers for _, _, headers in answers)
    status, _, headers = run.request(f"/?token={run.token}", headers={})
    assert (status, "Set-Cookie" in headers) == (200, False)
    assert "frame-ancestors 'none'" in headers["Content-Security-Policy"]
    assert [run.request(route)[0] for route in ORDERS] == [405, 405]
    assert run.get("/api/status")["armed"]


@pytest.mark.parametrize(
    "body",
    [
        {"speed": 901}, {"speed": "300/500@2"}, {"speed": None}, {"speed": True}, {"speed": [1]}, {"arm": 1}, {}, [1],
        {"speed": 1, "pwm": 1}, b'{"speed": 1e999}', b'{"speed": NaN}', b'{"\xff": 1}', b"[" * 9000, b" " * 100_000,
    ],
    ids=lambda body: str(body)[:24],
)  # fmt: skip
def test_a_wrong_set_point_is_refused_with_its_reason(run, body):
    before = run.get("/api/status")["setpoints"]
    status, content, _ = run.request("/api/setpoints", body)
    assert status in (400, 413)
    assert json.loads(content)["error"]
    assert run.get("/api/status")["setpoints"] == before


@pytest.mark.parametrize("query", ["seconds=0", "seconds=nan", "seconds=1e9", "points=1e9", "points=x", "end_s=inf"])
def test_a_wrong_window_is_refused(run, query):
    assert run.request(f"/api/history?{query}")[0] == 400


def test_the_history_has_the_set_point_the_prediction_and_the_plan(run):
    assert json.loads(run.request("/api/setpoints", {"speed": 500})[1]) == {"setpoints": {"speed": 500}}

    def settled():
        history = run.get("/api/history?seconds=0.5")
        speed = history["signals"][0]
        lines = np.array([speed[key] for key in ("value", "setpoint", "predicted")], float)
        return (np.abs(lines - 500) < 15).all() and history

    history = until(settled)
    assert [(each["name"], each["kind"]) for each in history["signals"]] == [("speed", "output"), ("pwm", "input")]
    assert history["plan"]["time_s"][-1] > history["time_s"][-1]
    assert history["plan"]["outputs"]["speed"][-1] == pytest.approx(500, abs=15)


def test_metrics_parse_as_prometheus_text(run):
    families = text_string_to_metric_families(run.request("/metrics")[1].decode())
    values = {(sample.name, *sample.labels.values()): sample.value for each in families for sample in each.samples}
    assert values["rtsid_setpoint", "speed"] == run.get("/api/status")["setpoints"]["speed"]
    assert (values["rtsid_armed",], values["rtsid_ticks_total",] > 0) == (1, True)


@pytest.mark.slow
def test_the_model_its_report_and_its_gains_can_be_downloaded(run):
    until(lambda: run.get("/api/status")["model"])
    model = rtsid.Model.from_bytes(run.request("/api/model")[1])
    assert (model.samples > 400, model.gains["speed", "pwm"].value) == (True, pytest.approx(4, rel=0.05))
    assert b"<svg" in run.request("/api/report")[1]
    assert b"SetOutputLimits(0, 255)" in run.request("/api/gains")[1]


def test_idle_garbled_and_deaf_clients_shut_nobody_out(run):
    with contextlib.ExitStack() as stack:
        first, *_, garbled, deaf = [stack.enter_context(connect(run)) for _ in range(260)]
        garbled.sendall(b"\x16\x03\x01 hello\r\n\r\n")
        deaf.sendall(f"GET /?token={run.token} HTTP/1.1\r\nHost: x\r\n\r\n".encode() * 200)
        ticks = run.get("/api/status")["ticks"]
        until(lambda: run.get("/api/status")["ticks"] > ticks)
        with contextlib.suppress(ConnectionResetError):
            assert first.recv(1) == b""


def test_a_wrong_address_or_token_is_refused_before_the_rig_is_opened(run, folder, cli, monkeypatch):
    taken = urlsplit(run.site).port
    for address, cause in {taken: "already in use", "http://x": "HOST:PORT", 70000: "HOST:PORT"}.items():
        outcome = cli("run", "--simulate=motor", "--serve", address)
        assert (outcome.status, outcome.err.count("\n"), cause in outcome.err) == (2, 1, True)
    monkeypatch.setenv("RTSID_TOKEN", "short")
    assert "RTSID_TOKEN" in cli("run", "--simulate=motor", "--serve=0").err


@pytest.mark.slow
def test_a_rig_file_may_serve_and_the_token_may_be_fixed(folder, cli):
    (folder / "RIG.toml").write_text("simulate = 'motor'\nrate = 10\nserve = 0")
    with Run(folder, "RIG.toml", environment={"RTSID_TOKEN": "the-same-every-time"}) as run:
        assert cli("status", "--json").json["page"].endswith("/?token=the-same-every-time")
        assert cli("status", "--json").json["page"] in run.printed
