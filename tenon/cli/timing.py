"""Timing a session."""

import statistics
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import tenon
from tenon.cli.text import counted, duration
from tenon.progress import Progress, Stage

_DEFAULT_SECONDS = 1.0
_MIN_RUNS = 5
_REPORT_INTERVAL = 0.5


@dataclass(frozen=True)
class Timing:
    """In seconds, for one call of `Session.run`."""

    runs: int
    threads: int
    best: float
    median: float
    p90: float

    def __str__(self) -> str:
        times = f"median {duration(self.median)}, best {duration(self.best)}"
        return f"{times} ({counted(self.runs, 'run')} on {counted(self.threads, 'thread')})"


def measure(session: tenon.Session, feeds: Mapping[str, Any], progress: Progress, runs: int | None = None) -> Timing:
    """Times `runs` calls, or about a second's worth, after one that pays for page faults and allocation."""
    progress(Stage("time", "warming up", 0, runs or 0, None))
    session.run(feeds)
    times: list[float] = []
    began = reported = ended = time.perf_counter()
    while len(times) < (runs or _MIN_RUNS) or (runs is None and ended - began < _DEFAULT_SECONDS):
        start = time.perf_counter()
        session.run(feeds)
        ended = time.perf_counter()
        times.append(ended - start)
        if ended - reported >= _REPORT_INTERVAL:
            progress(Stage("time", duration(times[-1]), len(times), runs or 0, None))
            reported = ended
    times.sort()
    return Timing(len(times), session.threads, times[0], statistics.median(times), times[len(times) * 9 // 10])
