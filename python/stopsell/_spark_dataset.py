"""Stores and shuffles the opaque messages of stopsell's tasks as Spark DataFrames."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any

import pyarrow as pa
from pyspark import StorageLevel, TaskContext
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as sql

from . import _native
from ._cluster import Dataset, TaskOutput

# Spark sizes its batches in rows, so a message is stored as many small slices.
SLICE_BYTES = 8192
SLICE_SCHEMA = "key long, message_id long, offset long, data binary"
REPLY_KEY = -1
# Among this many integers for each partition, the probability that none hashes to a given one is e^-32.
CANDIDATES_PER_PARTITION = 32

TaskRunner = Callable[[Iterable[pa.RecordBatch], _native.Worker], Iterable[TaskOutput]]


def get_task_context() -> TaskContext:
    context = TaskContext.get()
    assert context is not None, "tasks run only on executors"
    return context


def run_partition(run_tasks: TaskRunner, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Runs the tasks of one partition on an executor, and yields the slices of their replies and messages."""
    context = get_task_context()
    message_id = context.partitionId() << 32
    for reply, messages in run_tasks(batches, _native.Worker(context.cpus(), None)):
        for key, message in [(REPLY_KEY, reply), *messages]:
            message_id += 1
            offsets = range(0, len(message), SLICE_BYTES)
            slices = {
                "key": pa.repeat(key, len(offsets)),
                "message_id": pa.repeat(message_id, len(offsets)),
                "offset": pa.array(offsets, pa.int64()),
                "data": pa.array((message[offset : offset + SLICE_BYTES] for offset in offsets), pa.binary()),
            }
            yield pa.record_batch(slices)


def join_slices(slices: Iterable[Mapping[str, Any]]) -> dict[int, list[bytes]]:
    """Returns the messages of each key. `slices` may be in any order."""
    data_by_message: dict[tuple[int, int], dict[int, bytes]] = defaultdict(dict)
    for row in slices:
        data_by_message[row["key"], row["message_id"]][row["offset"]] = row["data"]
    messages_by_key = defaultdict(list)
    for key, message_id in sorted(data_by_message):
        data_by_offset = data_by_message.pop((key, message_id))
        messages_by_key[key].append(b"".join(data_by_offset[offset] for offset in sorted(data_by_offset)))
    return messages_by_key


def process_messages(task: bytes, batches: Iterable[pa.RecordBatch], worker: _native.Worker) -> Iterator[TaskOutput]:
    for key, messages in join_slices(row for batch in batches for row in batch.to_pylist()).items():
        yield _native.process_messages(task, key, messages, worker)


def map_partitions(frame: DataFrame, run_tasks: TaskRunner) -> DataFrame:
    return frame.mapInArrow(partial(run_partition, run_tasks), SLICE_SCHEMA)


def collect_replies(slices: DataFrame) -> list[bytes]:
    return join_slices(row.asDict() for row in slices.where(f"key = {REPLY_KEY}").collect()).get(REPLY_KEY, [])


def run_stage(frame: DataFrame, run_tasks: TaskRunner) -> tuple[list[bytes], Dataset]:
    """Runs `run_tasks` on each partition of `frame`. Returns the replies, and the messages in the cluster's storage."""
    slices = map_partitions(frame, run_tasks).persist(StorageLevel.DISK_ONLY)
    try:
        return collect_replies(slices), SparkDataset(slices)
    except BaseException:
        slices.unpersist()
        raise


def find_partition_values(spark: SparkSession, partition_count: int) -> list[int]:
    """Returns, for each partition, an integer that `repartition` hashes to it."""
    candidates = spark.range(CANDIDATES_PER_PARTITION * partition_count, numPartitions=1)
    value_by_partition = dict(map(tuple, candidates.selectExpr(f"pmod(hash(id), {partition_count})", "id").collect()))
    return [value_by_partition[index] for index in range(partition_count)]


class SparkDataset(Dataset):
    def __init__(self, slices: DataFrame) -> None:
        self.slices = slices.where(f"key != {REPLY_KEY}")
        # The last is in use. Any other is the input of a shuffle that has not run yet.
        self.persisted_frames = [slices]

    def group_by_key(self, keys: list[int]) -> None:
        # Hashing the keys themselves would put several in one partition, and leave others empty.
        values = find_partition_values(self.slices.sparkSession, len(keys)) if len(keys) > 1 else [0]
        entries = ", ".join(f"{key}L, {value}L" for key, value in zip(keys, values))
        self.slices = self.slices.repartition(len(keys), sql.expr(f"map({entries})[key]"))
        self.persisted_frames.append(self.slices.persist(StorageLevel.DISK_ONLY))

    def transform(self, task: bytes) -> tuple[list[bytes], Dataset]:
        return run_stage(self.slices, partial(process_messages, task))

    def collect(self, task: bytes) -> list[bytes]:
        replies = collect_replies(map_partitions(self.slices, partial(process_messages, task)))
        self.unpersist_frames(kept_count=1)
        return replies

    def release(self) -> None:
        self.unpersist_frames(kept_count=0)

    def unpersist_frames(self, kept_count: int) -> None:
        while len(self.persisted_frames) > kept_count:
            self.persisted_frames.pop(0).unpersist()
