"""The package's results match the command line's, for every supported frame type."""

import base64
import csv
import io
import json
import os
import pickle
import signal
import subprocess
import sys
import threading
from datetime import UTC, datetime, timedelta
from pathlib import Path

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import stopsell

DIAGNOSTICS_PAGE = Path(__file__).parents[2] / "docs" / "diagnostics.md"
LOG_CONFIG = {"latency": {"column": "latency_ms", "unit": "ms"}, "outcome": {"column": "status", "success": ["ok"]}}
CONSECUTIVE_ERRORS_RULE = {"scope": "provider", "when": {"consecutive_errors": 2}, "block_for": "15m"}
PAIR_RULE = {"scope": "provider-hotel", "when": {"errors": 2, "last": 3}, "block_for": "6h"}
SCENARIO = {
    "name": "quotes",
    "log": LOG_CONFIG,
    "rule_sets": [{"name": "streak", "rules": [CONSECUTIVE_ERRORS_RULE]}, {"name": "pair", "rules": [PAIR_RULE]}],
    "gates": [{"metric": "recall", "min": "99%"}],
}
LARGE_SCENARIO = {"log": {"simulate": {"rows": 2_000_000}}}


@pytest.fixture
def log(run_cli):
    table = stopsell.simulate(rows=30_000, hotels=60, providers=5, days=10)
    pq.write_table(table, "log.parquet")
    Path("s.yaml").write_text(json.dumps(SCENARIO | {"log": LOG_CONFIG | {"path": "log.parquet"}}))
    return table


def replace_log_name(result):
    """Replaces the log's file name in `result` with the placeholder that stopsell uses for a frame."""
    return json.loads(json.dumps(result).replace("log.parquet", "the frame"))


def to_pandas_with_common_dtypes(log):
    frame = log.to_pandas().astype({"provider": "category", "hotel": object, "status": "string"})
    return frame.assign(time=frame["time"].dt.as_unit("ns").dt.tz_convert("Asia/Tokyo")).set_index("time")


def to_sliced_nested_table(log):
    nested = log.append_column("request", pa.StructArray.from_arrays([log["hotel"].combine_chunks()], ["hotel"]))
    return pa.Table.from_batches(nested.combine_chunks().to_batches(max_chunksize=777))


FRAME_CONVERTERS = {
    "pandas": lambda log: log.to_pandas(),
    "pandas with categories, nanoseconds and an index": to_pandas_with_common_dtypes,
    "pandas on Arrow": lambda log: log.to_pandas(types_mapper=pd.ArrowDtype),
    "polars": pl.from_arrow,
    "polars with categories and decimals": lambda log: pl.from_arrow(log).cast(
        {"provider": pl.Categorical, "status": pl.Enum(log["status"].unique()), "revenue": pl.Decimal(12, 2)}
    ),
    "PyArrow": lambda log: log,
    "PyArrow in slices": to_sliced_nested_table,
    "a stream that can be read once": lambda log: log.to_reader(max_chunksize=1000),
    "DuckDB": lambda _: duckdb.sql("from 'log.parquet'"),
}


@pytest.mark.parametrize("frame_type", FRAME_CONVERTERS)
def test_every_frame_type_matches_cli_json(log, run_cli, frame_type):
    result = stopsell.run(SCENARIO, log=FRAME_CONVERTERS[frame_type](log))
    assert result.to_dict() == replace_log_name(run_cli("run", "s.yaml"))
    assert result.to_dict()["log"]["transactions"] == 30_000


def test_nested_column_of_sliced_frame_stays_aligned(log):
    nested = stopsell.run(SCENARIO | {"log": LOG_CONFIG | {"hotel": "request.hotel"}}, log=to_sliced_nested_table(log))
    assert nested.table() == stopsell.run(SCENARIO, log=log).table()
    assert nested.decisions()["request.hotel"].to_pylist() == log["hotel"].to_pylist()


def test_every_command_matches_cli_json(log, run_cli):
    block = stopsell.run("s.yaml").blocks().to_pylist()[1]
    at = block["start"] + timedelta(seconds=1)
    cases = [
        (stopsell.run("s.yaml", by="country"), ["run", "--by=country"]),
        (stopsell.run("s.yaml", report=False), ["run", "--no-report"]),
        (stopsell.compare(Path("s.yaml"), log=["log.parquet"]), ["compare"]),
        (
            stopsell.tune("s.yaml", budget=0.01, kinds="threshold", pin={"update_every": timedelta(minutes=5)}),
            ["tune", "--budget=1%", "--kinds=threshold", "--pin=update_every=5m"],
        ),
        (
            stopsell.explain("s.yaml", provider=block["provider"], at=at),
            ["explain", "--provider", block["provider"], "--at", at.isoformat()],
        ),
        (stopsell.plan("s.yaml", rule_set="streak", width=0.8), ["plan", "--rule-set=streak", "--width=80%"]),
        (
            stopsell.blocklist("s.yaml", rule_set="streak", at=at),
            ["blocklist", "--rule-set=streak", "--at", at.isoformat()],
        ),
    ]
    for result, (subcommand, *flags) in cases:
        assert result.to_dict() == run_cli(subcommand, "s.yaml", *flags), subcommand
    assert cases[2][0].passed is False
    assert {"provider": block["provider"]} in [entry["key"] for entry in cases[-1][0].to_dict()["blocked"]]


def test_audit_matches_cli_json(log, run_cli):
    live_scenario = {
        "log": LOG_CONFIG,
        "rule_sets": [{"name": "live", "rules": [PAIR_RULE], "guards": {"let_through": "20%"}}],
    }
    backtest = stopsell.run(live_scenario, log=log)
    backtest.save("backtest")
    allowed_rows = (
        pl.DataFrame(backtest.decisions()).filter(~pl.col("blocked_by_live").fill_null(False)).drop("blocked_by_live")
    )
    allowed_rows.write_parquet("log.parquet")
    live_scenario["log"] = LOG_CONFIG | {"path": "log.parquet", "recorded_behind": "live"}
    Path("live.yaml").write_text(json.dumps(live_scenario))
    audit = stopsell.audit("live.yaml", log=allowed_rows, promised="backtest/result.json")
    assert audit.to_dict() == replace_log_name(run_cli("audit", "live.yaml", "--promised", "backtest/result.json"))
    assert audit.differences == []

    with pytest.warns(UserWarning, match="Production differs from the rule file") as caught_warnings:
        uncensored_audit = stopsell.audit("live.yaml", log=log)
    assert uncensored_audit.passed is None
    assert uncensored_audit.differences[0] in str(caught_warnings.pop(UserWarning).message)


def test_tables_and_saved_files_match_cli_report(log, run_cli):
    run_cli("run", "s.yaml", "--out", "command", "--decisions", "decisions.parquet")
    result = stopsell.run("s.yaml")
    saved_files = {path.name: path.read_bytes() for path in result.save("package")}
    assert saved_files == {path.name: path.read_bytes() for path in Path("command").glob("[!.]*")}
    assert base64.b64decode(result._repr_mimebundle_()[0]["image/png"]) == saved_files["report.png"]

    blocks = list(csv.DictReader(io.StringIO(saved_files["blocks.csv"].decode())))
    assert result.blocks().column_names == list(blocks[0])
    for actual, expected in zip(result.blocks().to_pylist(), blocks, strict=True):
        assert actual["end"] == datetime.fromisoformat(expected["end"])
        assert (actual["hotel"] or "", actual["blocked"]) == (expected["hotel"], int(expected["blocked"]))
        assert actual["lost_revenue"] == float(expected["lost_revenue"])

    incidents = list(csv.DictReader(io.StringIO(saved_files["incidents.csv"].decode())))
    assert result.incidents().column_names == list(incidents[0])
    assert result.incidents()["start"].to_pylist() == [datetime.fromisoformat(row["start"]) for row in incidents]

    decisions = pq.read_table("decisions.parquet").to_pylist()
    assert result.decisions().to_pylist() == decisions
    assert stopsell.run(SCENARIO, log=log.to_reader(max_chunksize=999)).decisions().to_pylist() == decisions
    blocked = [sum(row[f"blocked_by_{name}"] for row in decisions) for name in ("streak", "pair")]
    assert pl.DataFrame(result.table())["blocked"].to_list() == blocked
    assert min(blocked) > 0


def test_draft_and_recommended_rule_set_are_runnable(log):
    with pytest.raises(stopsell.RequestError, match=r"\[unclassified_outcome\].*`card_declined`") as raised:
        stopsell.init(log)
    assert raised.value.code == "unanswered_questions"
    renamed = log.rename_columns({"provider": "who"})
    draft = stopsell.init(renamed, provider="who", only={"country": ["US", "GB"]}, ignore="card_declined")
    assert (draft.columns["provider"], draft.columns["outcome"]) == ("who", "status")
    assert draft.to_dict()["log"]["only"] == {"country": ["US", "GB"]}

    scenario = stopsell.init(log, ignore=["card_declined"]).to_dict()
    tuning = stopsell.tune(scenario, log=log)
    result = stopsell.run(scenario, log=log, rule_sets=tuning.pick)
    names = [entry["name"] for entry in [*scenario["rule_sets"], tuning.pick]]
    assert result.table()["name"].to_pylist() == names
    assert tuning.candidates().num_rows > 100

    file_draft = stopsell.init("log.parquet", name="quotes", ignore="card_declined")
    assert stopsell.run(file_draft.save()[0]).table()["recall"] == stopsell.run(scenario, log=log).table()["recall"]


def test_invalid_input_raises_matching_exception_type_and_code(log):
    Path("state").write_text("something else")
    at = datetime(2026, 1, 5, tzinfo=UTC)
    duplicate_column_log = log.append_column("hotel", log["country"])
    misspelled_rule_set = {"rules": [{"blok_for": 1}]}
    invalid_period_scenario = LARGE_SCENARIO | {"period": {"from": "soon"}}
    cases = [
        (
            stopsell.SettingsError,
            "unknown_setting",
            "block_for",
            lambda: stopsell.run("s.yaml", rule_sets=misspelled_rule_set),
        ),
        (
            stopsell.SettingsError,
            "invalid_value",
            "^scenario.period.from: ",
            lambda: stopsell.run(invalid_period_scenario),
        ),
        (stopsell.SettingsError, "missing_setting", "`path`", lambda: stopsell.run(SCENARIO)),
        (
            stopsell.SettingsError,
            "unknown_column",
            "status",
            lambda: stopsell.run(SCENARIO, log=log.drop_columns("status")),
        ),
        (stopsell.LogError, "empty_log", "the frame", lambda: stopsell.run(SCENARIO, log=log.schema.empty_table())),
        (stopsell.LogError, "unsupported_format", "the frame", lambda: stopsell.run(SCENARIO, log=log["hotel"])),
        (stopsell.LogError, "duplicate_column", "`hotel`", lambda: stopsell.run(SCENARIO, log=duplicate_column_log)),
        (stopsell.FileError, "io_error", "absent.yaml", lambda: stopsell.run("absent.yaml")),
        (
            stopsell.StateError,
            "corrupt_state",
            "state",
            lambda: stopsell.blocklist("s.yaml", rule_set="pair", at=at, state="state"),
        ),
        (stopsell.RequestError, "unknown_rule_set", "streak", lambda: stopsell.blocklist("s.yaml", rule_set="streek")),
        (
            stopsell.RequestError,
            "report_data_missing",
            "report=False",
            lambda: stopsell.run("s.yaml", report=False).blocks(),
        ),
    ]
    for exception_type, code, message_pattern, call in cases:
        with pytest.raises(exception_type, match=message_pattern) as raised:
            call()
        assert raised.value.code == code
        assert f"| `{code}` |" in DIAGNOSTICS_PAGE.read_text()
    with pytest.raises(TypeError, match="not this dict"):
        stopsell.run(SCENARIO, log={"time": []})


def test_exception_keeps_type_code_and_message_when_pickled(tmp_path):
    with pytest.raises(stopsell.FileError) as raised:
        stopsell.run(tmp_path / "absent.yaml")
    restored = pickle.loads(pickle.dumps(raised.value))
    assert (type(restored), restored.code, str(restored)) == (stopsell.FileError, "io_error", str(raised.value))
    assert str(restored).startswith(str(tmp_path / "absent.yaml"))


def test_stream_failure_raises_log_error(log):
    def generate_batches():
        yield from log.to_batches()
        raise ConnectionError("the warehouse went away")

    with pytest.raises(stopsell.LogError, match="the warehouse went away") as raised:
        stopsell.run(SCENARIO, log=pa.RecordBatchReader.from_batches(log.schema, generate_batches()))
    assert raised.value.code == "io_error"


def test_tune_releases_gil_and_stops_on_sigint():
    stages = []
    search_started = threading.Event()

    def record_progress(stage, done, total):
        stages.append(stage)
        if stage not in ("Reading the log", "Sorting the log"):
            search_started.set()

    def send_sigint():
        search_started.wait()
        os.kill(os.getpid(), signal.SIGINT)

    threading.Thread(target=send_sigint, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        stopsell.tune(LARGE_SCENARIO, folds=100, progress=record_progress)
    assert search_started.is_set()
    assert len(set(stages)) < 6


def test_console_script_matches_binary(log, run_cli):
    command = [Path(sys.executable).with_name("stopsell"), "compare", "s.yaml", "--format=json"]
    process = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (process.returncode, json.loads(process.stdout)) == (1, run_cli("compare", "s.yaml"))


def test_split_at_attributes_change_in_error_rate(log):
    backtest = stopsell.run(SCENARIO, log, by="stage", split_at=datetime(2026, 1, 6, tzinfo=UTC), report=False)
    changes = backtest.to_dict()["changes"]
    sums = pl.DataFrame(backtest.changes()).group_by("column").agg(pl.col("contribution").sum())
    assert dict(sums.rows()) == pytest.approx(dict.fromkeys(["provider", "stage"], changes["error_rate_change"]))
    row_count = changes["before"]["transactions"] + changes["after"]["transactions"]
    assert row_count == backtest.to_dict()["log"]["transactions"]


def test_check_lists_findings_where_run_raises():
    table = stopsell.simulate(rows=3_000, hotels=60, providers=5, days=10)
    assert stopsell.check(SCENARIO, table).passed

    doubled_table = pa.concat_tables([table, table])
    report = stopsell.check(SCENARIO, doubled_table)
    assert not report.passed
    assert report.diagnostics[0]["code"] == "duplicate_rows"
    with pytest.raises(stopsell.LogError):
        stopsell.run(SCENARIO, doubled_table)
