"""Progress on standard error: a bar on a terminal, plain lines elsewhere."""

import sys
import time
from types import TracebackType

from tqdm import tqdm

LINE_SECONDS = 10.0


class Progress:
    def __init__(
        self, stage: str, total: int, *, shown: bool, done: int = 0, unit: str = "block"
    ) -> None:
        self._stage = stage
        self._total = total
        self._unit = unit
        self._first = self._done = done
        self._started = self._printed = time.monotonic()
        shown = shown and done < total
        self._lines = shown and not sys.stderr.isatty()
        self._bar = None
        if shown and not self._lines:
            self._bar = tqdm(desc=stage, total=total, initial=done, unit=unit)

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, kind: type | None, error: object, trace: TracebackType | None) -> None:
        if self._bar is not None:
            self._bar.total = self._total if kind else self._done
            self._bar.close()
        elif self._lines and kind is None:
            self._total = self._done  # rounds may stop early
            self._print()

    def advance(self) -> None:
        self._done += 1
        if self._bar is not None:
            self._bar.update()
        due = time.monotonic() - self._printed >= LINE_SECONDS
        if self._lines and due and self._done < self._total:
            self._print()

    def _print(self) -> None:
        self._printed = time.monotonic()
        elapsed = self._printed - self._started
        rate = max(self._done - self._first, 1) / max(elapsed, 1e-3)
        left = tqdm.format_interval((self._total - self._done) / rate)
        print(
            f"{self._stage}: {self._done}/{self._total} {self._unit}s, {rate:.2f}/s, "
            f"{tqdm.format_interval(elapsed)} elapsed, {left} left",
            file=sys.stderr,
            flush=True,
        )
