"""Backtest results are independent of Parquet column types, encodings and writer options."""

import json
import os
import subprocess

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

ROW_INDICES = range(3000)
TABLE = pa.table({
    "time": pa.array([1_767_225_600 + 60 * row for row in ROW_INDICES], pa.timestamp("s", "UTC")),
    "provider": [f"a-provider-with-a-long-name-{row % 3}" for row in ROW_INDICES],
    "hotel": [str(row % 701) if row % 50 else None for row in ROW_INDICES],
    "status": ["down" if row % 200 < 30 else "ok" for row in ROW_INDICES],
    "revenue": [row / 4 for row in ROW_INDICES],
})  # fmt: skip
SCENARIO = """
log: { path: log.parquet, outcome: { column: status, success: [ok] } }
rule_sets: [{ name: it, rules: [{ scope: provider-hotel, when: { errors: 1 }, block_for: 1d }] }]
"""


def write_and_run(directory, table, log_settings="", **options):
    pq.write_table(table, directory / "log.parquet", **options)
    return run_backtest(directory, log_settings)


def cast_column(column, arrow_type):
    return TABLE.set_column(TABLE.column_names.index(column), column, TABLE[column].cast(arrow_type))


def run_backtest(directory, log_settings=""):
    (directory / "s.yaml").write_text(SCENARIO.replace("path:", log_settings + "path:"))
    command = [os.environ["STOPSELL"], "run", directory / "s.yaml", "--no-report", "--format", "json"]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


@pytest.mark.parametrize(
    ("column", "arrow_type"),
    [
        *(("time", pa.timestamp(unit, zone)) for unit in ("ms", "us", "ns") for zone in (None, "Asia/Tokyo")),
        ("time", pa.int64()),
        ("hotel", pa.int16()),
        ("hotel", pa.float64()),
        ("hotel", pa.decimal128(38, 0)),
        ("hotel", pa.binary()),
        ("provider", pa.dictionary(pa.int32(), pa.string())),
        ("provider", pa.large_string()),
        ("revenue", pa.decimal128(9, 2)),
        ("revenue", pa.decimal128(38, 9)),
        ("revenue", pa.decimal256(76, 38)),
        ("revenue", pa.float32()),
        ("revenue", pa.string()),
    ],
)
def test_result_is_independent_of_column_type(tmp_path, column, arrow_type):
    assert write_and_run(tmp_path, cast_column(column, arrow_type)) == write_and_run(tmp_path, TABLE)


@pytest.mark.parametrize(
    "options",
    [
        {"use_deprecated_int96_timestamps": True},
        {"use_dictionary": False},
        {"dictionary_pagesize_limit": 100, "data_page_size": 100, "write_batch_size": 50},
        {"row_group_size": 70, "data_page_version": "2.0"},
        *({"compression": codec} for codec in ("none", "gzip", "zstd", "lz4", "brotli")),
    ],
)
def test_result_is_independent_of_writer_options(tmp_path, options):
    assert write_and_run(tmp_path, TABLE, **options) == write_and_run(tmp_path, TABLE)


def test_duration_column_unit_overrides_configured_unit(tmp_path):
    durations = pa.array([90_000 * 10**9] * len(ROW_INDICES), pa.duration("ns"))
    duration_result = write_and_run(
        tmp_path, TABLE.append_column("took", durations), "latency: { column: took, unit: ms }, "
    )
    assert duration_result["rule_sets"] == write_and_run(tmp_path, TABLE, "latency: 25h, ")["rule_sets"]
    assert duration_result["rule_sets"] != write_and_run(tmp_path, TABLE)["rule_sets"]


@pytest.mark.parametrize("arrow_type", [pa.decimal128(9, 2), pa.decimal128(38, 2), pa.decimal256(60, 4)])
@pytest.mark.parametrize("encoding", ["DELTA_BYTE_ARRAY", "BYTE_STREAM_SPLIT"])
def test_reads_decimal_encodings(tmp_path, arrow_type, encoding):
    options = {"use_dictionary": False, "column_encoding": {"revenue": encoding}, "data_page_size": 500}
    assert write_and_run(tmp_path, cast_column("revenue", arrow_type), **options) == write_and_run(tmp_path, TABLE)


def test_int96_timestamp_ignores_configured_zone(tmp_path):
    options = {"use_deprecated_int96_timestamps": True, "store_schema": False}
    assert write_and_run(tmp_path, TABLE, "time: { zone: America/New_York }, ", **options) == write_and_run(
        tmp_path, TABLE
    )


@pytest.mark.parametrize("arrow_type", [pa.time32("ms"), pa.time64("ns")])
def test_combines_date_and_time_of_day_columns(tmp_path, arrow_type):
    split_time_table = cast_column("time", pa.date32()).append_column("clock", TABLE["time"].cast(arrow_type))
    assert write_and_run(tmp_path, split_time_table, "time: { time_of_day: clock }, ") == write_and_run(tmp_path, TABLE)


def test_reads_float16_column(tmp_path):
    revenues = pa.array([row % 64 / 4 for row in ROW_INDICES])
    float64_table = TABLE.set_column(4, "revenue", revenues)
    assert write_and_run(tmp_path, TABLE.set_column(4, "revenue", revenues.cast(pa.float16()))) == write_and_run(
        tmp_path, float64_table
    )


def test_reads_nested_fields_and_ignores_unused_columns(tmp_path):
    tags = pa.array([[("a", row)] for row in ROW_INDICES], pa.map_(pa.string(), pa.int32()))
    hotels = TABLE["hotel"].combine_chunks()
    location_struct = pa.StructArray.from_arrays(
        [tags, hotels.fill_null("0")], ["tags", "hotel.id"], mask=pc.is_null(hotels)
    )
    call_struct = pa.StructArray.from_arrays(
        [location_struct, TABLE["provider"].combine_chunks()], ["where", "provider"]
    )
    nested = pa.table(
        {"steps": [[row, row] for row in ROW_INDICES], "call": call_struct, "nothing": pa.nulls(len(ROW_INDICES))}
    )
    nested = nested.append_column("views", pa.array([[row] for row in ROW_INDICES], pa.list_view(pa.int32())))
    for name in ("time", "status", "revenue"):
        nested = nested.append_column(name, TABLE[name])
    log_settings = "provider: call.provider, hotel: call.where.hotel.id, "
    assert write_and_run(tmp_path, nested, log_settings) == write_and_run(tmp_path, TABLE)


def test_ignores_unused_column_of_unknown_logical_type(tmp_path):
    expected = write_and_run(tmp_path, TABLE)
    write_and_run(
        tmp_path,
        TABLE.append_column("extra", pa.array([b"ab"] * len(ROW_INDICES)).cast(pa.binary(2)).view(pa.float16())),
    )
    # In the footer, Float16 is logical type 15. Make it 17, a geometry, whose header takes one more byte.
    file_bytes = (tmp_path / "log.parquet").read_bytes()
    footer_length = int.from_bytes(file_bytes[-8:-4], "little")
    footer = file_bytes[-8 - footer_length : -8].replace(b"extra\x6c\xfc\x00", b"extra\x6c\x0c\x22\x00")
    assert len(footer) == footer_length + 1
    (tmp_path / "log.parquet").write_bytes(
        file_bytes[: -8 - footer_length] + footer + len(footer).to_bytes(4, "little") + b"PAR1"
    )
    assert run_backtest(tmp_path) == expected


@pytest.mark.parametrize("new_writer", [pa.ipc.new_file, pa.ipc.new_stream])
@pytest.mark.parametrize("codec", [None, "lz4", "zstd"])
def test_reads_arrow_ipc_files_and_streams(tmp_path, new_writer, codec):
    expected = write_and_run(tmp_path, TABLE)
    table = cast_column("provider", pa.dictionary(pa.int8(), pa.string())).add_column(
        0, "steps", [[[1]] * len(ROW_INDICES)]
    )
    options = pa.ipc.IpcWriteOptions(compression=codec)
    with new_writer(str(tmp_path / "log.parquet"), table.schema, options=options) as writer:
        writer.write_table(table, max_chunksize=700)
    assert run_backtest(tmp_path) == expected
