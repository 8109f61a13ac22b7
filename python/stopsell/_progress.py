"""Creates the native worker (thread pool and progress callback) for one API call."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Union

from . import _native

Progress = Union[bool, Callable[[str, int, int], object]]

# The progress bar appears only after this delay, so that it does not flicker on short calls.
PROGRESS_DELAY_SECONDS = 0.5


class ProgressBar:
    def __init__(self) -> None:
        self.visible_after = time.monotonic() + PROGRESS_DELAY_SECONDS
        self.stage = ""
        self.bar: Any = None

    def __call__(self, stage: str, done: int, total: int) -> None:
        if time.monotonic() < self.visible_after:
            return
        if stage != self.stage or done < self.bar.n:
            from tqdm import tqdm

            self.close()
            self.stage = stage
            bar_format = "{l_bar}{bar}| {remaining} left" if total else "{desc}: {elapsed}"
            self.bar = tqdm(desc=stage, total=total, initial=min(done, total), leave=False, bar_format=bar_format)
        self.bar.update(min(done, total) - self.bar.n)

    def close(self) -> None:
        if self.bar is not None:
            self.bar.close()


@contextmanager
def create_worker(progress: Progress = False, threads: int | None = None) -> Iterator[_native.Worker]:
    if threads is not None and not 1 <= threads <= 1024:
        raise ValueError(f"`threads` must be from 1 to 1024, got {threads}")
    bar = ProgressBar()
    is_interactive = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    on_progress = progress if callable(progress) else bar if progress and is_interactive else None
    try:
        yield _native.Worker(threads or 0, on_progress)
    finally:
        bar.close()
