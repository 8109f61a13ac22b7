"""A job on Spark gives the result or the diagnostic of one process. Uses a real Spark instance on loopback.

tests/it/cluster.rs has more logs, on a cluster in memory.
"""

import csv
import json
import os
import subprocess
import sys
from datetime import datetime, timedelta, timezone
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyspark.sql import SparkSession
from pyspark.sql import functions as sql

import stopsell
import stopsell.spark
from stopsell._spark_dataset import SLICE_SCHEMA, SparkDataset

STOPSELL = os.environ["STOPSELL"]
SPARK_ENVIRONMENT = {"SPARK_LOCAL_IP": "127.0.0.1", "PYSPARK_PYTHON": sys.executable}
SPARK_SETTINGS = {"spark.ui.enabled": "false", "spark.driver.host": "127.0.0.1"}
PAIR_RULE = {"scope": "provider-hotel", "when": {"errors": 2, "last": 3}, "block_for": "6h"}
SCENARIO = """
log: { path: ../log.parquet, latency: { column: latency_ms, unit: ms }, outcome: { column: status, success: [ok] } }
rule_sets: [../rules/pair.yaml]
gates: [{ metric: recall, min: 99% }]
tune:
  rules: [{ scope: { try: [provider, provider-hotel] }, when: { errors: { try: [2, 4] }, last: 4 }, block_for: 2h }]
"""


@pytest.fixture(scope="module")
def session(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name, value in SPARK_ENVIRONMENT.items():
            patch.setenv(name, value)
        warehouse = {"spark.sql.warehouse.dir": str(tmp_path_factory.mktemp("warehouse"))}
        spark = SparkSession.builder.master("local[2]").config(map=SPARK_SETTINGS | warehouse).getOrCreate()
        yield spark
        spark.stop()


@pytest.fixture
def spark(session, tmp_path, monkeypatch):
    """The shared session, in an empty working directory. A test must leave nothing persisted."""
    monkeypatch.chdir(tmp_path)
    yield session
    assert not session.sparkContext._jsc.getPersistentRDDs()


@pytest.fixture
def project_directory(tmp_path):
    for name in ("rules", "scenarios"):
        (tmp_path / name).mkdir()
    (tmp_path / "rules/pair.yaml").write_text(json.dumps({"rules": [PAIR_RULE]}))
    (tmp_path / "scenarios/s.yaml").write_text(SCENARIO)
    flags = ["--rows=20000", "--hotels=80", "--providers=5", "--sessions"]
    subprocess.run([STOPSELL, "simulate", "log.parquet", *flags], cwd=tmp_path, check=True)
    return tmp_path


def run_process(directory, *command):
    environment = os.environ | SPARK_ENVIRONMENT
    return subprocess.run(command, cwd=directory, env=environment, capture_output=True, text=True, check=False)


def read_directory(directory):
    return {path.name: path.read_bytes() for path in Path(directory).iterdir()}


def create_rows(part_index, **overrides):
    """The rows of one of two parts. Each override is the column's value in each part, or None to omit the column."""
    start = datetime(2026, 1, 1, tzinfo=timezone.utc)
    for index in range(300):
        row = {
            "time": start + timedelta(minutes=10 * index, seconds=part_index),
            "provider": ["acme", "bolt"][part_index],
            "hotel": f"h{index % 7}",
            "status": "timeout" if index % 50 < 15 else "ok",
            "revenue": 80 + (index + 13 * part_index) % 90,
        } | {column: values[part_index] for column, values in overrides.items()}
        yield {column: value for column, value in row.items() if value is not None}


def write_csv_parts(directories=("", ""), **overrides):
    for part_index, directory in enumerate(directories):
        rows = list(create_rows(part_index, **overrides))
        Path("log", directory).mkdir(parents=True, exist_ok=True)
        with Path("log", directory, f"{part_index}.csv").open("w", newline="") as file:
            # The parts have their columns in opposite orders.
            writer = csv.DictWriter(file, list(rows[0])[:: -1 if part_index else 1])
            writer.writeheader()
            writer.writerows(rows)


def run_backtest(log, **log_settings):
    """Returns the JSON result, or the diagnostic."""
    scenario = {
        "log": {"outcome": {"column": "status", "success": ["ok"]}, **log_settings},
        "rule_sets": [{"name": "pair", "rules": [PAIR_RULE]}],
    }
    try:
        return stopsell.run(scenario, log, report=False).to_dict()
    except stopsell.Error as error:
        return {"code": error.code, "message": str(error), "type": type(error)}


@pytest.mark.parametrize(
    ("layout", "expected_code"),
    [
        pytest.param({"hotel": ['the "A", Rome', "two\nlines"]}, None, id="quotes"),
        pytest.param({"directories": ["provider=007", "provider=7"], "provider": [None] * 2}, None, id="partitions"),
        pytest.param({"revenue": ["1.234", "1.234,50"]}, None, id="decimal_mark"),
        pytest.param({"provider": ["acme", "ACME"]}, "case_variants", id="letter_case"),
        pytest.param({"moneda": ["EUR", "USD"]}, "mixed_currencies", id="currencies"),
        pytest.param({"revenue": [90, None]}, "unknown_column", id="no_revenue"),
    ],
)
def test_awkward_files_match_single_result(spark, layout, expected_code):
    write_csv_parts(**layout)
    expected = run_backtest("log")
    assert expected.get("code") == expected_code
    assert run_backtest(stopsell.spark.Files("log", shards=3)) == expected


def test_nanosecond_parquet_from_spark_file_system_matches_single_result(spark):
    Path("log").mkdir()
    for part_index in range(2):
        table = pa.Table.from_pylist(list(create_rows(part_index)))
        table = table.set_column(0, "time", table["time"].cast(pa.timestamp("ns", "UTC")))
        pq.write_table(table, f"log/{part_index}.parquet")
    Path("log/0.parquet.md5").write_text("0")
    expected = run_backtest("log")
    assert "code" not in expected
    assert run_backtest(stopsell.spark.Files(Path("log").absolute().as_uri(), shards=3)) == expected


def test_table_with_nested_fields_and_placeholders_matches_single_result(spark):
    rows = [row for index in range(2) for row in create_rows(index, provider=["acme"] * 2, hotel=["<NA>", "(blank)"])]
    table = pa.Table.from_pylist([{"call": {"provider": row.pop("provider")}, **row} for row in rows])
    pq.write_table(table, "log.parquet", row_group_size=300)
    frame = spark.read.parquet(str(Path("log.parquet").absolute())).repartitionByRange(2, "hotel")
    expected = run_backtest(table, provider="call.provider")
    assert "code" not in expected
    assert run_backtest(stopsell.spark.Table(frame, shards=3), provider="call.provider") == expected


def test_each_key_gets_a_partition_of_its_own(spark):
    keys = [0, 3, 4, 9, 10, 17]
    dataset = SparkDataset(spark.createDataFrame([(key, key, 0, b"") for key in keys], SLICE_SCHEMA))
    dataset.group_by_key(keys)
    partitions = dataset.slices.select("key", sql.spark_partition_id()).collect()
    dataset.release()
    assert sorted(map(tuple, partitions)) == [(key, index) for index, key in enumerate(keys)]


def test_table_job_with_sessions_matches_single_result(spark, project_directory):
    scenario = SCENARIO.replace("latency:", "session: session, latency:") + "fallback: { accept: 70% }\n"
    Path("scenarios/s.yaml").write_text(scenario)
    spark.read.parquet(str(project_directory / "log.parquet")).createOrReplaceTempView("quotes")
    Path("quotes").symlink_to("log.parquet")
    command = ["compare", "scenarios/s.yaml", "--by", "stage"]
    assert run_process(project_directory, STOPSELL, *command, "--log", "quotes", "--out", "single").returncode == 1
    assert stopsell.spark.main(["--table", "quotes", "--shards", "2", *command, "--out", "job"]) == 1
    assert read_directory("job") == read_directory("single")


def test_search_with_no_grid_matches_single_result(spark, project_directory):
    Path("scenarios/s.yaml").write_text(SCENARIO.strip().splitlines()[0])
    command = [
        "tune",
        "scenarios/s.yaml",
        "--budget",
        "5%",
        "--kinds",
        "resilience4j,always",
        "--pin",
        "scope=provider",
    ]
    run_process(project_directory, STOPSELL, *command, "--out", "single").check_returncode()
    assert stopsell.spark.main(["--path", "log.parquet", "--shards", "2", *command, "--out", "job"]) == 0
    # Shards do not repeat the search for the other budgets of the page's slider. The manifest has the page's hash.
    for directory in ("job", "single"):
        for name in ("tune.html", ".stopsell-tune"):
            Path(directory, name).unlink()
    assert read_directory("job") == read_directory("single")


@pytest.mark.parametrize(
    ("arguments", "expected_code"),
    [
        (["--path", "absent.csv"], "log_not_found"),
        (["--table", "absent"], "cluster_failure"),
        (["--path", "log.parquet", "--option", "nullValue=x"], "invalid_argument"),
        (["--path", "log.parquet", "--option", "sep=ab"], "invalid_setting"),
        (["--path", "log.parquet", "--shards", "0"], "invalid_argument"),
    ],
)
def test_invalid_job_has_exit_status_2(spark, project_directory, capsys, arguments, expected_code):
    assert stopsell.spark.main([*arguments, "run", "scenarios/s.yaml"]) == 2
    assert f"error[{expected_code}]" in capsys.readouterr().err
    assert not Path("reports").exists()


def test_submitted_job_matches_single_result(project_directory):
    table = pq.read_table(project_directory / "log.parquet")
    table.to_pandas().to_csv(project_directory / "log.csv", sep=";", index=False)
    command = ["tune", "scenarios/s.yaml"]
    run_process(project_directory, STOPSELL, *command, "--log", "log.csv", "--out", "single").check_returncode()
    submit_command = ["spark-submit", "--master", "local[2]"]
    submit_command += [text for key, value in SPARK_SETTINGS.items() for text in ("--conf", f"{key}={value}")]
    job_flags = ["--path", "log.csv", "--source-format", "csv", "--option", "sep=;", "--shards", "2"]
    job = run_process(project_directory, *submit_command, stopsell.spark.__file__, *job_flags, *command, "--out", "job")
    assert job.returncode == 0, job.stdout[-3000:] + job.stderr[-3000:]
    assert read_directory(project_directory / "job") == read_directory(project_directory / "single")


def test_open_spark_connect_session_is_used(project_directory):
    script = f"""
import sys
from pyspark.sql import SparkSession
import stopsell.spark
settings = {SPARK_SETTINGS | {"spark.connect.grpc.binding.address": "127.0.0.1"}}
spark = SparkSession.builder.remote("local[2]").config(map=settings).getOrCreate()
status = stopsell.spark.main(["--path", "log.parquet", "--shards", "2", "run", "scenarios/s.yaml", "--out", "job"])
spark.stop()
sys.exit(status)
"""
    run_process(project_directory, STOPSELL, "run", "scenarios/s.yaml", "--out", "single").check_returncode()
    job = run_process(project_directory, sys.executable, "-c", script)
    assert job.returncode == 0, job.stdout[-3000:] + job.stderr[-3000:]
    assert read_directory(project_directory / "job") == read_directory(project_directory / "single")
