"""Two threads against one, on two cores: idle, and while another process keeps one of them busy.

Exits 1 if a model misses the target in busy_core.toml.
"""

import argparse
import contextlib
import os
import statistics
import subprocess
import sys
import time
import tomllib
from collections.abc import Iterator
from pathlib import Path

import reference_models
import tenon
from model_inputs import Arrays
from tenon.cli import report, text

_TARGETS = tomllib.loads(Path(__file__).with_suffix(".toml").read_text())
_TURN_SECONDS = 0.25
# It ends with its parent, however that ends.
_SPIN = "import os\nparent = os.getppid()\nprint(flush=True)\nwhile os.getppid() == parent: sum(range(100_000))"


@contextlib.contextmanager
def busy_process(cores: list[int]) -> Iterator[None]:
    """One thread that never sleeps, on any of these cores."""
    with subprocess.Popen([sys.executable, "-S", "-c", _SPIN], stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout is not None
            os.sched_setaffinity(process.pid, cores)
            process.stdout.readline()
            yield
        finally:
            process.kill()


def mean_times(sessions: list[tenon.Session], feeds: Arrays, rounds: int) -> list[float]:
    """For each session, the median over its turns of a turn's mean. A least time would hide the stalls."""
    turns: list[list[float]] = [[] for _ in sessions]
    for _ in range(rounds):
        for session, means in zip(sessions, turns, strict=True):
            start, runs = time.perf_counter(), 0
            while (elapsed := time.perf_counter() - start) < _TURN_SECONDS:
                session.run(feeds)
                runs += 1
            means.append(elapsed / runs)
    return [statistics.median(means) for means in turns]


def measure(module: tenon.Module, feeds: Arrays, cores: list[int], rounds: int) -> list[list[float]]:
    """The times of one thread and of two: idle, beside a pinned process, and beside one that may move."""
    sessions = [tenon.Session(module, threads=threads) for threads in (1, 2)]
    for session in sessions:
        session.run(feeds)
    times = [mean_times(sessions, feeds, rounds)]
    for allowed in (cores[1:], cores):
        with busy_process(allowed):
            times.append(mean_times(sessions, feeds, rounds))
    return times


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", metavar="MODEL", nargs="*", default=_TARGETS["models"])
    parser.add_argument("--rounds", type=int, default=7)
    arguments = parser.parse_args()
    if len(cores := sorted(os.sched_getaffinity(0))[:2]) < 2:
        parser.error("this needs two cores")
    os.sched_setaffinity(0, cores)

    rows, worst = [], 0.0
    for name in arguments.models:
        feeds = next(iter(reference_models.MODELS[name].cases.values()))()
        times = measure(tenon.compile(reference_models.fetch(name)), feeds, cores, arguments.rounds)
        worst = max(worst, *(two / one for one, two in times[1:]))
        rows.append([name, *(f"{text.duration(two)} / {text.duration(one)} = {two / one:.2f}" for one, two in times)])
    report.line("Two threads / one thread")
    report.table(rows, ("Model", "Idle", "Busy, pinned", "Busy, free to move"))
    report.line(f"Beside the busy process the worst ratio is {worst:.2f}. The target is {_TARGETS['most']}")
    return int(worst > _TARGETS["most"])


if __name__ == "__main__":
    sys.exit(main())
