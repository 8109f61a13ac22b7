"""`BlocklistClient` and `Live`, as a service uses them."""

from datetime import UTC, datetime, timedelta

import pyarrow
import pytest

import stopsell

START = datetime(2026, 3, 1, tzinfo=UTC)
MINUTE = timedelta(minutes=1)
RULE = {"name": "once", "scope": "provider", "when": {"errors": 1}, "block_for": "10m"}
SCENARIO = {
    "log": {"letter_case": "lower", "outcome": {"success": ["ok"], "error": ["failed"]}},
    "rule_sets": [{"name": "live", "rules": [RULE]}],
}


def run_job(**options):
    log = pyarrow.table({"time": [START], "provider": ["Acme"], "outcome": ["failed"]})
    return stopsell.blocklist(SCENARIO, log, at=START + MINUTE, **options)


def test_client_fails_open_and_logs_once(caplog):
    client = stopsell.BlocklistClient(max_age=5 * MINUTE)
    assert (client.decide({"provider": "acme"}), client.list_time) == ("allowed", None)
    assert client.load(run_job())
    with pytest.raises(stopsell.Error) as error:
        client.load(b'{"schema": 1')
    assert error.value.code == "invalid_blocklist"
    decisions = [client.decide({"provider": "ACME"}, START + minutes * MINUTE) for minutes in (6, 7)]
    assert decisions == ["blocked", "allowed"]
    for cells in ({"supplier": "acme"}, {"provider": "\ud800"}):
        assert client.decide(cells, START + MINUTE) == "allowed"
    assert len(caplog.records) == 1


def test_live_restores_a_job_state_with_the_scenario_normalization(tmp_path):
    run_job(state=tmp_path / "state", metrics=tmp_path / "job.prom")
    assert 'stopsell_blocked_keys{rule="once",rule_set="live"} 1' in (tmp_path / "job.prom").read_text()
    live = stopsell.Live.from_scenario(SCENARIO)
    assert live.restore((tmp_path / "state").read_bytes()) == []
    permit = live.attempt({"provider": "ACME"}, (START + MINUTE).timestamp())
    assert (bool(permit), permit.decision) == (False, "blocked")
    with pytest.raises(stopsell.StateError):
        live.restore(b"not state")
    [block] = live.list_blocked_keys(START + MINUTE)
    assert block[:3] == ("once", {"provider": "acme"}, START + 10 * MINUTE)


def test_live_reports_each_permit_once_and_keeps_it_across_a_rule_change():
    live = stopsell.Live({"rules": [RULE | {"when": {"errors": 3}}]})
    first, second = (live.attempt({"provider": 7}, START) for _ in range(2))
    assert len(live.set_rules({"rules": [RULE | {"when": {"errors": 2}}]})) == 1
    for _ in range(2):
        live.report(first, error=True, now=START)
    assert live.take_started(START + MINUTE) == []
    live.report(second, error=True, now=START + MINUTE)
    assert [block.key for block in live.take_started(START + 2 * MINUTE)] == [{"provider": "7"}]
    with pytest.raises(stopsell.Error) as error:
        live.attempt({"supplier": 7})
    assert error.value.code == "missing_cell"
