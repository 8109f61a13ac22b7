"""The backtest, the job with the Redis example, and `Live` make the same decisions. Uses a real Redis on loopback."""

import json
import random
import runpy
import socket
import subprocess
import sys
import threading
from collections import Counter
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pyarrow
import pytest
import redis

import stopsell

EXAMPLE_PATH = Path(__file__).parents[2] / "examples" / "redis" / "blocklist.py"
example_module = runpy.run_path(str(EXAMPLE_PATH))
Blocklist, store_list = example_module["Blocklist"], example_module["load"]
START = datetime(2026, 3, 1, tzinfo=UTC)
UPDATE_INTERVAL = timedelta(minutes=5)
INTERVAL_COUNT = 14
# Long enough that no decision in a test is made before its fetch ends.
FETCH_TIMEOUT = 60
# Only one provider sells the inn. The hotel `0` is a missing value.
OFFERS = [("acme", "inn"), ("acme", "101"), ("bolt", "101"), ("acme", "plaza"), ("bolt", "plaza"), ("café", "plaza")]
OFFERS += [("bolt", "0"), ("dart", "villa")]
FILTERS = [
    {},
    {"only": {"site": ["eu-*"]}},
    {"only": {"site": ["us", "eu-w*"]}, "except": {"tier": ["1xx"]}},
    {"except": {"tier": ["200-299", None]}},
    {"except": {"provider": ["b*"]}},
    {"only": {"site": ["us*"]}},
    {"ignore": ["4xx"]},
]
WEIGHTS = {"rate": [0.2, 0.3, 0.2, 0.1], "outage": [0.4, 0.2, 0, 0]}
LEARNED = {"cut_off": 0.5, "base_rate": "20%", "intercept": -1.4, "half_lives": ["2m", "8m", "30m", "2h"]}


@pytest.fixture
def redis_server(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    command = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert any("Ready to accept" in line for line in server.stdout)
            server.url = f"redis://127.0.0.1:{port}"
            yield server
        finally:
            server.terminate()


def generate_rule(rng):
    scope = rng.choice(["provider", "provider-hotel", ["provider", "site"]])
    condition = rng.choice(
        [{"errors": 4, "within": "10m"}, {"consecutive_errors": 2}, {"error_rate": "60%", "last": 5}]
    )
    threshold = {"scope": scope, "when": condition, "block_for": rng.choice(["7m", "10m", "22m"])}
    recovery = {"probation": 1, "backoff": {"factor": 2, "max": "40m", "reset_after": "20m"}}
    kinds = [
        threshold,
        threshold | recovery,
        threshold | {"max_blocked": 1},
        {"scope": "provider", "always": ["bolt"]},
        {"scope": "provider", "learned": LEARNED | {"weights": {"key": WEIGHTS, "all": WEIGHTS}}},
    ]
    rule = rng.choices(kinds, [3, 2, 1, 1, 1])[0]
    if "always" in rule:
        return rule | rng.choice(FILTERS[:4])
    return rule | rng.choice(FILTERS) | {"update_every": "5m"}


def generate_scenario(rng):
    """Returns a scenario, and whether a list can express its rule set."""
    log = {"provider": "supplier", "letter_case": "lower", "missing": [0], "outcome": {"column": "status"}}
    log["outcome"] |= {"success": [200], "error": ["4xx", "5xx"]}
    log |= rng.choice([{}, {"session": "visit"}])
    rules = [generate_rule(rng) for _ in range(rng.randint(1, 3))]
    guards = rng.choice([{}, {"keep_open": ["hotel"]}]) | rng.choice([{}, {"let_through": "20%"}])
    is_listable = rng.random() < 0.8
    if not is_listable:
        breaker = {"slidingWindowSize": 4, "permittedNumberOfCallsInHalfOpenState": 2}
        rules.append({"scope": "provider", "resilience4j": breaker})
        guards |= rng.choice([{}, {"budget": {"max": "20%", "over": "1h"}}])
    return {"log": log, "rule_sets": [{"name": "live", "rules": rules, "guards": guards}]}, is_listable


def generate_rows(rng):
    """Each provider but `dart` has one outage. The first rows show every offer."""
    outage_starts = {provider: rng.randrange(300, 2400) for provider in ("acme", "bolt", "café")}
    rows = []
    for index, second in enumerate(range(1, INTERVAL_COUNT * 300, 6)):
        provider, hotel = OFFERS[index] if index < len(OFFERS) else rng.choice(OFFERS)
        is_down = 0 <= second - outage_starts.get(provider, -9999) < 1500
        is_error = provider != "dart" and rng.random() < (0.9 if is_down else 0.1)
        rows.append(
            {
                "time": START + timedelta(seconds=second, microseconds=rng.randrange(10**6)),
                "supplier": rng.choice([provider, provider.upper(), f" {provider.title()}"]),
                "hotel": rng.choice([hotel, f"{hotel}.0" if hotel.isdigit() else hotel.upper()]),
                "site": rng.choice(["eu-west", "EU-North", "us", "N/A"]),
                "tier": rng.choice(["100", "250", "300", None]),
                "visit": rng.choice([f"v{index // 3}"] * 5 + ["0"]),
                "status": rng.choice(["429", "500", "503"]) if is_error else "200",
                "revenue": float(rng.randrange(50, 150)),
            }
        )
    return rows


def decide_with_live(scenario, rows):
    live = stopsell.Live.from_scenario(scenario)
    for row in rows:
        permit = live.attempt(row, row["time"])
        live.report(permit, error=row["status"] != "200", revenue=row["revenue"], cells=row, now=row["time"])
        yield permit.decision


def decide_with_job(scenario, rows, first_decisions, logs_decisions, client, state_path):
    """Runs a closed loop on overlapping exports. The calls before the first list get `first_decisions`."""
    if logs_decisions:
        decision_settings = {"column": "decision", "blocked": ["blocked"], "sampled": ["sampled"]}
        scenario = scenario | {"log": scenario["log"] | {"decision": decision_settings}}
    client.flushall()
    service, logged_rows, list_time = Blocklist(client, FETCH_TIMEOUT), [], START
    for row, first_decision in zip(rows, first_decisions, strict=True):
        if row["time"] > list_time + UPDATE_INTERVAL:
            list_time += UPDATE_INTERVAL
            export = [logged for logged in logged_rows if logged["time"] > list_time - 2 * UPDATE_INTERVAL]
            blocklist = stopsell.blocklist(
                scenario, pyarrow.Table.from_pylist(export), at=list_time, state=state_path, progress=False, threads=1
            )
            assert store_list(client, blocklist.to_dict())
        decision = first_decision if list_time == START else service.decide(row, now=row["time"].timestamp())
        if logs_decisions:
            logged_rows.append(row | {"decision": decision} | ({"status": None} if decision == "blocked" else {}))
        elif decision != "blocked" or list_time == START:
            logged_rows.append(row)
        yield decision


@pytest.mark.filterwarnings("error")
def test_backtest_job_and_live_agree_on_random_rule_sets(redis_server, tmp_path):
    client = redis.Redis.from_url(redis_server.url)
    job_decision_counts = Counter()
    for seed in range(30):
        rng = random.Random(seed)
        (scenario, is_listable), rows = generate_scenario(rng), generate_rows(rng)
        backtest = stopsell.run(scenario, pyarrow.Table.from_pylist(rows), progress=False, threads=1)
        live_decisions = list(decide_with_live(scenario, rows))
        is_blocked = [decision == "blocked" for decision in live_decisions]
        assert is_blocked == backtest.decisions()["blocked_by_live"].to_pylist(), (seed, scenario)
        if is_listable:
            job_decisions = decide_with_job(
                scenario, rows, live_decisions, seed % 2, client, tmp_path / f"{seed}.state"
            )
            assert list(job_decisions) == live_decisions, (seed, scenario)
            job_decision_counts.update(live_decisions)
    assert min(job_decision_counts[decision] for decision in ("allowed", "blocked", "sampled")) > 100


def build_list(provider, time=START):
    block = {"key": {"provider": provider}, "until": None, "only": {}, "except": {}}
    return {"schema": 1, "at": time.isoformat(), "blocked": [block], "guards": {}}


def list_blocked_providers(service):
    return [provider for provider in "ab" if service.blocks({"provider": provider})]


def test_only_a_valid_newer_list_replaces_the_stored_one(redis_server):
    def run_loader(blocklist):
        command = [sys.executable, EXAMPLE_PATH, redis_server.url, "--max-age", "600"]
        text = json.dumps(blocklist) if blocklist else ""
        return subprocess.run(command, input=text, text=True, capture_output=True, check=False).returncode

    client = redis.Redis.from_url(redis_server.url)
    service = Blocklist(client, FETCH_TIMEOUT)
    assert list_blocked_providers(service) == []
    assert run_loader(build_list("a")) == 0
    assert 0 < client.ttl(example_module["KEY"]) <= 600
    for rejected in (None, build_list("b") | {"schema": 2}, build_list("b", START - timedelta(microseconds=1))):
        assert run_loader(rejected) == 1
    assert list_blocked_providers(service) == ["a"]
    assert store_list(client, build_list("a", datetime.now(UTC) + timedelta(days=1)))
    assert store_list(client, build_list("b"))
    assert list_blocked_providers(service) == ["b"]
    client.delete(example_module["KEY"])
    assert list_blocked_providers(service) == []


def test_service_keeps_its_list_while_redis_is_down(redis_server):
    client = redis.Redis.from_url(redis_server.url)
    store_list(client, build_list("a"))
    service = Blocklist(client, FETCH_TIMEOUT)
    assert list_blocked_providers(service) == ["a"]
    redis_server.terminate()
    redis_server.wait()
    assert service.blocks({"provider": "a"})
    assert not Blocklist(client).blocks({"provider": "a"})


def test_decision_does_not_wait_for_a_fetch_that_hangs():
    class HangingRedis:
        def register_script(self, script):
            return lambda keys, arguments: is_released.wait() and (-2, None, None)

    is_released = threading.Event()
    assert list_blocked_providers(Blocklist(HangingRedis())) == []
    is_released.set()
