"""The interface through which the native module runs a job on a cluster. It mirrors `stopsell::cluster` in Rust."""

from __future__ import annotations

from abc import ABC, abstractmethod

# The reply to the driver, and the messages for the next stage with their keys.
TaskOutput = tuple[bytes, list[tuple[int, bytes]]]


class Dataset(ABC):
    """The messages that one stage left on the cluster."""

    @abstractmethod
    def group_by_key(self, keys: list[int]) -> None:
        """Moves the messages of each key to a partition of their own."""

    @abstractmethod
    def transform(self, task: bytes) -> tuple[list[bytes], Dataset]:
        """Executes `task` on the messages of each key in each partition. Returns the replies and the new messages."""

    @abstractmethod
    def collect(self, task: bytes) -> list[bytes]:
        """`transform` for a task that has only a reply."""

    @abstractmethod
    def release(self) -> None:
        """Frees the messages."""


class DistributedLog(ABC):
    """A log that only the executors of a cluster read.

    Attributes:
        name: The log's path or table name, for reports.
        shard_count: The maximum number of shards in a round.
        columns: The columns of a table, with a dotted name for each field of a struct. Empty for files.
        csv_settings: Keys that override those of the scenario's `log.csv`.
    """

    name: str
    shard_count: int
    columns: list[str]
    csv_settings: dict[str, str]

    @abstractmethod
    def read_parts(self, task: bytes, columns: list[str] | None) -> tuple[list[bytes], Dataset]:
        """Executes `task` on each part of the log, which needs only `columns`. Returns the replies and the messages."""
