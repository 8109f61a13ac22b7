"""Each example in docs/warehouses.md runs as written, and its metrics match those of the same rows in a file."""

import json
import os
import re
import shutil
import socket
import subprocess
import tempfile
from datetime import date
from pathlib import Path

import adbc_driver_postgresql.dbapi
import deltalake
import polars as pl
import pytest

import stopsell

DOCUMENTATION_TEXT = (Path(__file__).parents[2] / "docs" / "warehouses.md").read_text()
QUOTES = pl.DataFrame(stopsell.simulate(rows=20_000, hotels=60, providers=5, days=6)).select(
    "provider", "hotel", "status", "revenue", "latency_ms", asked_at="time", day=pl.col("time").dt.date()
)


def extract_code_block(language, text):
    [block] = re.findall(f"```{language}\n(.*?)```", text, re.DOTALL)
    return block


@pytest.fixture
def postgresql(monkeypatch):
    bin_directory = Path(subprocess.check_output(["pg_config", "--bindir"], text=True).strip())
    # The server does not start as root.
    owner = "nobody" if os.geteuid() == 0 else None
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    for name, value in {"PGHOST": "127.0.0.1", "PGPORT": port, "PGUSER": "tester", "PGTZ": "Asia/Kolkata"}.items():
        monkeypatch.setenv(name, str(value))
    with tempfile.TemporaryDirectory() as data_directory:
        if owner:
            shutil.chown(data_directory, owner)

        def run_pg_ctl(*arguments):
            subprocess.run(
                [bin_directory / "pg_ctl", "--pgdata", data_directory, *arguments],
                user=owner,
                cwd=data_directory,
                check=True,
            )

        run_pg_ctl("initdb", "--options", "--username tester --auth trust --no-sync --encoding UTF8 --locale C")
        run_pg_ctl("start", "--log", "server.log", "--options", f"-h 127.0.0.1 -p {port} -k ''")
        try:
            subprocess.run([bin_directory / "createdb", "shop"], check=True)
            create_sql = """CREATE TABLE quotes (provider text, hotel varchar(20), status text, revenue numeric(12, 2),
                       latency_ms integer, asked_at timestamptz, day date, id uuid, request jsonb, tags text[])"""
            copy_sql = f"COPY quotes ({', '.join(QUOTES.columns)}) FROM STDIN (FORMAT csv, HEADER)"
            update_sql = "UPDATE quotes SET id = gen_random_uuid(), request = '{\"rooms\": 1}', tags = '{a,b}'"
            command = ["psql", "--no-psqlrc", "shop", "-c", create_sql, "-c", copy_sql, "-c", update_sql]
            subprocess.run(command, input=QUOTES.write_csv(), text=True, check=True)
            yield
        finally:
            run_pg_ctl("stop", "--mode", "immediate")


@pytest.fixture
def duckdb():
    QUOTES.write_parquet("lake", partition_by="day")


@pytest.fixture
def delta():
    for rows in (QUOTES.with_columns(status=pl.lit("replaced")), QUOTES):
        deltalake.write_deltalake("delta/quotes", rows.to_arrow(), partition_by="day", mode="overwrite")
    with pytest.raises(stopsell.LogError, match="docs/warehouses.md") as raised:
        stopsell.run("quotes.yaml", log="delta/quotes")
    assert raised.value.code == "lakehouse_table"


@pytest.mark.parametrize("heading", ["PostgreSQL", "DuckDB", "Delta"])
def test_documented_example_matches_parquet_result(heading, run_cli, request):
    Path("quotes.yaml").write_text(extract_code_block("yaml", DOCUMENTATION_TEXT))
    QUOTES.filter(pl.col("day") >= date(2026, 1, 3)).write_parquet("expected.parquet")
    expected = run_cli("run", "quotes.yaml", "--log", "expected.parquet", "--out", "expected")
    assert 10_000 < expected["log"]["transactions"] < 16_000
    request.getfixturevalue(heading.lower())
    [section] = [section for section in DOCUMENTATION_TEXT.split("\n## ") if section.startswith(heading)]

    namespace = {}
    exec(extract_code_block("python", section), namespace)
    subprocess.run(["bash", "-o", "pipefail", "-c", extract_code_block("sh", section)], check=True)
    for result in (namespace["result"].to_dict(), json.loads(Path("reports/quotes/result.json").read_text())):
        assert result | {"log": result["log"] | {"name": "expected.parquet"}} == expected


def test_postgresql_money_is_in_whole_units(run_cli, postgresql):
    Path("quotes.yaml").write_text(extract_code_block("yaml", DOCUMENTATION_TEXT))
    query = "SELECT asked_at, provider, hotel, status, latency_ms, revenue::money AS revenue FROM quotes"
    with adbc_driver_postgresql.dbapi.connect("postgresql:///shop") as connection, connection.cursor() as cursor:
        cursor.execute(query)
        result = stopsell.run("quotes.yaml", log=cursor)
    assert result.to_dict()["log"]["revenue"] == stopsell.run("quotes.yaml", log=QUOTES).to_dict()["log"]["revenue"]
