"""Logs that `run`, `compare` and `tune` read on Spark, and a job for spark-submit. See docs/spark.md."""

from __future__ import annotations

import argparse
import os
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

import pyarrow as pa
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.types import StructType

# Not relative imports, since spark-submit runs this file as a script.
from stopsell import Error, LogError, RequestError, _native
from stopsell._cluster import Dataset, DistributedLog, TaskOutput
from stopsell._spark_dataset import get_task_context, run_stage

__all__ = ["Files", "Table", "main"]

DEFAULT_SHARD_COUNT = 64
EXIT_NOT_EVALUATED = 2
# The values of --source-format that stopsell reads itself.
NATIVE_FORMATS = {"csv", "json", "parquet", "text"}
# The key of `log.csv` for each of Spark's reader options.
CSV_SETTING_BY_OPTION = {"sep": "separator", "delimiter": "separator", "encoding": "encoding", "charset": "encoding"}
# Spark's reader options for what stopsell's reader does in any case, or detects.
REDUNDANT_OPTIONS = {"escape", "header", "inferschema", "mergeschema", "multiline", "recursivefilelookup"}


def get_session() -> SparkSession:
    # The builder would try to configure an open session, which Spark Connect does not allow.
    return SparkSession.getActiveSession() or SparkSession.builder.appName("stopsell").getOrCreate()


class Table(DistributedLog):
    """A log in a table or a DataFrame. Spark reads the rows, and stopsell parses and keys them on the executors.

    Args:
        table: A DataFrame, or the name of a table in the active session's catalog.
        shards: The maximum number of shards in a round.
    """

    def __init__(self, table: str | DataFrame, *, shards: int = DEFAULT_SHARD_COUNT) -> None:
        self.frame = get_session().table(table) if isinstance(table, str) else table
        self.name = table if isinstance(table, str) else "the frame"
        self.shard_count = shards
        self.root_by_column = dict(list_leaf_columns(self.frame.schema))
        self.columns = list(self.root_by_column)
        self.csv_settings = {}

    def read_parts(self, task: bytes, columns: list[str] | None) -> tuple[list[bytes], Dataset]:
        roots = {self.root_by_column[column] for column in columns or self.columns}
        quoted_names = ["`" + name.replace("`", "``") + "`" for name in self.frame.columns if name in roots]
        return run_stage(self.frame.select(*quoted_names), partial(read_table_partition, task))


class Files(DistributedLog):
    """A log in files of any format that stopsell reads. Each file is read by one task, with stopsell's reader.

    Args:
        path: A file, directory or glob. One that exists on the driver must be at the same location on the executors.
            Any other is fetched through Spark's file systems.
        shards: The maximum number of shards in a round.
        csv: Keys that override those of the scenario's `log.csv`.
    """

    def __init__(
        self, path: str | os.PathLike[str], *, shards: int = DEFAULT_SHARD_COUNT, csv: Mapping[str, str] | None = None
    ) -> None:
        self.spark = get_session()
        self.name = os.fspath(path)
        self.shard_count = shards
        self.columns = []
        self.csv_settings = dict(csv or {})
        self.remote_files: DataFrame | None = None
        try:
            self.file_names = _native.list_log_files(path)
        except LogError as error:
            if error.code != "log_not_found":
                raise
            try:
                self.remote_files = self.spark.read.format("binaryFile").load(self.name, recursiveFileLookup="true")
                self.file_names = _native.select_log_files(
                    [row.path for row in self.remote_files.select("path").collect()]
                )
            except PySparkException as spark_error:
                raise LogError(f"{error}; Spark cannot list it either: {spark_error}", error.code) from spark_error
            if not self.file_names:
                raise

    def read_parts(self, task: bytes, columns: list[str] | None) -> tuple[list[bytes], Dataset]:
        if self.remote_files is not None:
            index_by_name = {name: index for index, name in enumerate(self.file_names)}
            return run_stage(
                self.remote_files.select("path", "content"), partial(read_remote_files, task, index_by_name)
            )
        files = [(name, os.path.abspath(name)) for name in self.file_names]
        indices = self.spark.range(len(files), numPartitions=max(1, min(len(files), self.shard_count)))
        return run_stage(indices, partial(read_local_files, task, files))


def list_leaf_columns(schema: StructType) -> Iterator[tuple[str, str]]:
    """Yields the dotted name of each field that is not a struct, with the name of its top-level column."""
    for field in schema.fields:
        if isinstance(field.dataType, StructType):
            yield from ((f"{field.name}.{name}", field.name) for name, _ in list_leaf_columns(field.dataType))
        else:
            yield field.name, field.name


def read_table_partition(
    task: bytes, batches: Iterable[pa.RecordBatch], worker: _native.Worker
) -> Iterator[TaskOutput]:
    if batch_list := list(batches):
        frame = _native.Frame(pa.Table.from_batches(batch_list).__arrow_c_stream__())
        yield _native.read_part(task, get_task_context().partitionId(), frame, worker)


def read_local_files(
    task: bytes, files: list[tuple[str, str]], batches: Iterable[pa.RecordBatch], worker: _native.Worker
) -> Iterator[TaskOutput]:
    for batch in batches:
        for index in batch["id"].to_pylist():
            yield _native.read_part(task, index, files[index], worker)


def read_remote_files(
    task: bytes, index_by_name: dict[str, int], batches: Iterable[pa.RecordBatch], worker: _native.Worker
) -> Iterator[TaskOutput]:
    for batch in batches:
        for name, content in zip(batch["path"].to_pylist(), batch["content"]):
            with tempfile.TemporaryDirectory() as directory:
                path = Path(directory, name.rpartition("/")[2])
                path.write_bytes(content.as_buffer())
                # The driver selected by name alone, and a manifest is known by its content.
                if name in index_by_name and _native.select_log_files([str(path)]):
                    yield _native.read_part(task, index_by_name[name], (name, path), worker)


def parse_option(text: str) -> tuple[str, str]:
    key, separator, value = text.partition("=")
    if not separator:
        raise argparse.ArgumentTypeError(f"expected KEY=VALUE, got {text!r}")
    return key.lower(), value


def parse_arguments(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--table", help="a table in Spark's catalog")
    source.add_argument("--path", help="a file, directory or glob")
    parser.add_argument(
        "--source-format", type=str.lower, help="for a format that only Spark reads, such as orc or delta"
    )
    parser.add_argument(
        "--option", type=parse_option, action="append", default=[], metavar="KEY=VALUE", help="for the reader"
    )
    parser.add_argument("--shards", type=int, default=DEFAULT_SHARD_COUNT, help="the maximum number of shards")
    parser.add_argument("subcommand", choices=["run", "compare", "tune"])
    parser.add_argument("rest", nargs=argparse.REMAINDER, help="the scenario, and flags for stopsell")
    return parser.parse_args(arguments)


def open_log(args: argparse.Namespace) -> DistributedLog:
    options = dict(args.option)
    if args.table:
        return Table(args.table, shards=args.shards)
    if args.source_format and args.source_format not in NATIVE_FORMATS:
        table = Table(
            get_session().read.format(args.source_format).options(**options).load(args.path), shards=args.shards
        )
        table.name = args.path
        return table
    if unsupported := sorted(options.keys() - CSV_SETTING_BY_OPTION.keys() - REDUNDANT_OPTIONS):
        message = f"stopsell's reader has no option `{unsupported[0]}`; describe the files under the scenario's `log`"
        raise RequestError(message, "invalid_argument")
    csv = {CSV_SETTING_BY_OPTION[key]: value for key, value in options.items() if key in CSV_SETTING_BY_OPTION}
    return Files(args.path, shards=args.shards, csv=csv)


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs the job, in the active Spark session or a new one, and returns stopsell's exit status."""
    args = parse_arguments(arguments)
    try:
        status, stdout, stderr = _native.main_on_cluster(["stopsell", args.subcommand, *args.rest], open_log(args))
    except Exception as error:  # noqa: BLE001 - Python's default exit status, 1, would indicate a failed gate.
        code = error.code if isinstance(error, Error) else "cluster_failure"
        status, stdout, stderr = EXIT_NOT_EVALUATED, "", f"error[{code}]: {error}\n"
    print(stdout, end="")
    print(stderr, end="", file=sys.stderr)
    return status


if __name__ == "__main__":
    sys.exit(main())
