"""Files and frames that only other libraries can write give the result of the same rows in plain types."""

import bz2
import csv
import gzip
import io
import json
import lzma
import os
import subprocess
import uuid
import zipfile
from datetime import timedelta
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

import stopsell

ROWS = range(600)
UUIDS = [uuid.UUID(int=0x550E8400E29B41D4A716446655440000 + row % 7) for row in ROWS]
TABLE = pa.table({
    "time": pa.array([1_767_225_600 + 60 * row for row in ROWS], pa.timestamp("s", "UTC")),
    "provider": [["acme", "zeta", "io"][row // 200] for row in ROWS],
    "hotel": [str(key) for key in UUIDS],
    "status": ["down" if row % 50 < 9 else "ok" for row in ROWS],
    "revenue": [row / 4 for row in ROWS],
    "took": [f"{row % 90}.5s" for row in ROWS],
})  # fmt: skip
SCENARIO = """
log: { path: log, latency: { column: took }, outcome: { column: status, success: [ok] } }
rule_sets:
  - { name: streak, rules: [{ scope: provider, when: { errors: 2 }, block_for: 5m }] }
  - { name: provider, rules: [{ scope: provider, always: [io] }] }
  - { name: hotel, rules: [{ scope: [hotel], always: [550e8400-e29b-41d4-a716-446655440003] }] }
"""
LATENCIES = [timedelta(seconds=row % 90 + 0.5) for row in ROWS]
TYPED_COLUMNS = {
    "uuid": (pa.field("hotel", pa.uuid()), [key.bytes for key in UUIDS]),
    "fixed_size_text": (
        pa.field("provider", pa.binary(4)),
        [name.as_py().ljust(4, "\0") for name in TABLE["provider"]],
    ),
    "money": (pa.field("revenue", pa.int64(), metadata={"POSTGRESQL:type": "money"}), [25 * row for row in ROWS]),
    "decimal256": (pa.field("revenue", pa.decimal256(76, 38)), TABLE["revenue"].cast(pa.decimal256(76, 38))),
    "duration": (pa.field("took", pa.duration("ns")), LATENCIES),
    "interval": (
        pa.field("took", pa.month_day_nano_interval()),
        [(0, 0, int(latency.total_seconds() * 1e9)) for latency in LATENCIES],
    ),
    "run_end": (pa.field("status", pa.run_end_encoded(pa.int32(), pa.string())), pc.run_end_encode(TABLE["status"])),
}
INTEGERS = pa.array(ROWS, pa.int32())
TYPE_IDS = pa.array([0] * len(ROWS), pa.int8())
LIST_VIEWS = pa.array([["text that is not inlined"]] * len(ROWS), pa.list_view(pa.string_view()))
UNUSED_COLUMNS = {
    "views": LIST_VIEWS,
    "runs": pc.run_end_encode(INTEGERS),
    "sparse": pa.UnionArray.from_sparse(TYPE_IDS, [INTEGERS, TABLE["status"].combine_chunks()]),
    "dense": pa.UnionArray.from_dense(TYPE_IDS, INTEGERS, [INTEGERS]),
    "request": pa.StructArray.from_arrays([LIST_VIEWS, INTEGERS], ["tags", "size"]),
    "nothing": pa.nulls(len(ROWS)),
}


@pytest.fixture(autouse=True)
def write_scenario(run_cli):
    Path("s.yaml").write_text(SCENARIO)


def to_stream(table, new_writer=pa.ipc.new_stream, **options):
    sink = io.BytesIO()
    with new_writer(sink, table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write_table(table, max_chunksize=250)
    return sink.getvalue()


def to_file(table, **options):
    return to_stream(table, pa.ipc.new_file, **options)


def to_parquet(table, **options):
    sink = io.BytesIO()
    pq.write_table(table, sink, **options)
    return sink.getvalue()


def to_csv(table):
    sink = io.BytesIO()
    pyarrow.csv.write_csv(table, sink)
    return sink.getvalue()


def replace_column(field, values):
    return TABLE.drop_columns(field.name).append_column(
        field, pa.array(values, field.type) if isinstance(values, list) else values
    )


def run_log(content, *flags):
    Path("log").write_bytes(content)
    command = [os.environ["STOPSELL"], "run", "s.yaml", "--no-report", "--format=json", *flags]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def extract_metrics(result):
    return [{key: rule_set[key] for key in ("blocked", "recall", "lost_revenue")} for rule_set in result["rule_sets"]]


def compute_metrics(content):
    process = run_log(content)
    assert process.returncode == 0, process.stderr
    return extract_metrics(json.loads(process.stdout))


def assert_matches_table(content):
    expected = compute_metrics(to_csv(TABLE))
    assert all(rule_set["lost_revenue"] > 0 for rule_set in expected)
    assert compute_metrics(content) == expected


def assert_rejected(content, code, value, *flags):
    process = run_log(content, *flags)
    assert process.returncode == 2
    assert f"error[{code}]" in process.stderr and value in process.stderr


def assert_frame_matches_table(frame):
    assert extract_metrics(stopsell.run("s.yaml", log=frame).to_dict()) == compute_metrics(to_csv(TABLE))


@pytest.mark.parametrize("compress", [gzip.compress, bz2.compress, lzma.compress])
@pytest.mark.parametrize("serialize", [to_csv, to_stream, to_parquet])
def test_reads_every_member_of_a_compressed_file(compress, serialize):
    content = serialize(TABLE)
    compressed = compress(content[:1000]) + compress(content[1000:])
    assert_matches_table(compressed)
    assert_rejected(compressed[:-5], "corrupt_file", "log")


@pytest.mark.parametrize("type_name", TYPED_COLUMNS)
def test_column_has_the_value_of_its_type(type_name):
    table = replace_column(*TYPED_COLUMNS[type_name])
    assert_matches_table(to_stream(table))
    assert_matches_table(to_file(table, compression="zstd"))
    assert_frame_matches_table(table)
    if type_name not in ("interval", "run_end"):
        assert_matches_table(to_parquet(table.append_column("views", LIST_VIEWS)))
    assert run_log(to_stream(table), "--decisions=decisions.parquet").returncode == 0
    assert_matches_table(Path("decisions.parquet").read_bytes())


def test_reads_parquet_intervals_and_uuids():
    connection = duckdb.connect()
    connection.register("quotes", TABLE.set_column(5, "took", [LATENCIES]))
    connection.execute("COPY (SELECT * REPLACE (hotel::UUID AS hotel) FROM quotes) TO 'log.parquet'")
    assert_matches_table(Path("log.parquet").read_bytes())


def test_interval_of_months_is_rejected():
    table = replace_column(TYPED_COLUMNS["interval"][0], [(1, 0, 0)] * len(ROWS))
    assert_rejected(to_stream(table), "invalid_latency", "P1M")


def test_unused_columns_may_have_any_type():
    table = pa.table(UNUSED_COLUMNS | dict(zip(TABLE.column_names, TABLE.columns, strict=True)))
    assert_matches_table(to_stream(table))
    assert_matches_table(to_file(table, compression="lz4"))
    assert_frame_matches_table(table)
    assert_rejected(to_stream(TABLE.set_column(1, "provider", LIST_VIEWS)), "unsupported_column_type", "provider")


def test_null_struct_makes_its_fields_null():
    is_null = pa.array([row % 3 == 0 for row in ROWS])
    table = TABLE.append_column("request", pa.StructArray.from_arrays([INTEGERS], ["size"], mask=is_null))
    run_log(to_stream(table), "--decisions=decisions.parquet")
    assert pq.read_table("decisions.parquet")["request.size"].to_pylist()[:4] == [None, 1, 2, None]


@pytest.mark.parametrize(("serialize", "has_deltas"), [(to_stream, True), (to_stream, False), (to_file, True)])
def test_reads_dictionaries_that_change_between_batches(serialize, has_deltas):
    prefixes = {
        end: TABLE[:end].set_column(1, "provider", TABLE["provider"][:end].dictionary_encode())
        for end in (200, 400, 600)
    }
    table = pa.concat_tables(prefix[end - 200 :] for end, prefix in prefixes.items())
    assert_matches_table(serialize(table, emit_dictionary_deltas=has_deltas))


def test_reads_concatenated_streams_by_column_name():
    first_stream = to_stream(TABLE[:300])
    second_table = TABLE[300:].select(TABLE.column_names[::-1])
    assert_matches_table(first_stream + to_stream(second_table))
    assert_rejected(first_stream + to_stream(second_table.drop_columns("revenue")), "unknown_column", "revenue")
    assert_rejected(first_stream + to_stream(second_table)[:-20], "corrupt_file", "log")
    assert_rejected(first_stream[:-8] + to_stream(second_table), "corrupt_file", "log")


@pytest.mark.parametrize("serialize", [to_file, to_parquet])
def test_concatenated_files_are_rejected(serialize):
    assert_rejected(serialize(TABLE) * 2, "unsupported_format", "concatenated")


def test_zip_archive_is_named():
    with zipfile.ZipFile("log.zip", "w") as archive:
        archive.writestr("quotes.csv", to_csv(TABLE))
    assert_rejected(Path("log.zip").read_bytes(), "unsupported_format", "quotes.csv")


@pytest.mark.parametrize("version", ["1.0", "2.0"])
def test_parquet_page_checksums_are_verified(version):
    table = TABLE.append_column("note", [[f"note {row}" for row in ROWS]])
    content = to_parquet(table, write_page_checksum=True, compression="none", data_page_version=version)
    assert_matches_table(content)
    assert_rejected(content.replace(b"zeta", b"beta", 1), "corrupt_file", "provider")
    corrupt_note = content.replace(b"note 77", b"note 78")
    assert_matches_table(corrupt_note)
    for name in ("decisions.csv", "decisions.parquet"):
        assert_rejected(corrupt_note, "corrupt_file", "note", f"--decisions={name}")
        assert not Path(name).exists()


def test_reads_parquet_with_an_unknown_column_order():
    content = to_parquet(TABLE, use_deprecated_int96_timestamps=True)
    # A list of six unions, each with field 1, `TYPE_ORDER`. Field 3 is `INT96_TIMESTAMP_ORDER`.
    column_orders = b"\x19\x6c\x1c\0\0"
    assert content.count(column_orders) == 1
    assert_matches_table(content.replace(column_orders, b"\x19\x6c\x3c\0\0"))


def test_decisions_keep_binary_cells_and_name_nested_columns():
    table = TABLE.append_column("hash", [[b"\xff\x01"] * len(ROWS)]).append_column("tags", [[[1]] * len(ROWS)])
    process = run_log(to_parquet(table), "--decisions=decisions.csv")
    assert process.returncode == 0
    assert "unexported_columns" in process.stderr and "`tags`" in process.stderr
    assert next(csv.DictReader(Path("decisions.csv").read_text().splitlines()))["hash"] == "ff01"
    with pytest.warns(UserWarning, match="`tags`"):
        assert stopsell.run("s.yaml", log=table).decisions()["hash"][0].as_py() == "ff01"
