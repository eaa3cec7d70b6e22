"""The steps of one tuning job: profile the model, choose optimizers, search kernels, and check the whole."""

from __future__ import annotations

import math
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from tenon.autotune.jobs.report import Tuning, kernel_tunings
from tenon.autotune.jobs.sizes import make_feeds
from tenon.autotune.jobs.subject import ModelBuild, Subject, subgraph_seconds
from tenon.autotune.jobs.whole_runs import WholeRuns
from tenon.autotune.measure.comparison import cautious_ratio
from tenon.autotune.measure.programs import Failure
from tenon.autotune.records import applying, log
from tenon.autotune.records.log import Record, Records, Switches, Trial
from tenon.autotune.records.matching import Matcher
from tenon.autotune.search.judge import MOST_EVICTED, Judge, Setting
from tenon.autotune.search.policy import Search
from tenon.autotune.search.scheduler import TaskScheduler
from tenon.autotune.search.tasks import Task, resume
from tenon.backends.targets import Target
from tenon.ir.choices import SCHEDULES_VERSION
from tenon.ir.core import Graph
from tenon.precision.request import Request
from tenon.progress import Progress, Tracker
from tenon.tools.inputs import Shape

_GRAPH_CHOICES = ("winograd", "bands", "layout_optimizer", "fusion", "remapping", "memory_optimization")
_GRAPH_WIN = 0.98
_CHECK_SHARE, _LONGEST_CHECK = 0.05, 20.0
_LEAST_SEARCH_SHARE = 0.25


class Job:
    def __init__(
        self,
        graph: Graph,
        target: Target,
        runs: WholeRuns,
        output: Path,
        earlier: Records,
        began: float,
        budget: float,
        progress: Progress | None = None,
        precision: Request | None = None,
    ) -> None:
        self._precision = precision
        self._graph, self._target, self._runs, self._progress = graph, target, runs, progress
        self._output, self._records, self._began, self._budget = output, earlier, began, budget
        self._switches = dict(applying.recorded_switches(graph, earlier, target.name))
        self._check_seconds = min(_CHECK_SHARE * budget, _LONGEST_CHECK)
        self._history: list[tuple[float, tuple[float, ...]]] = []
        self._failures: dict[str, int] = {}
        self._graph_ratio = 1.0

    def profile(self, optimizers: Mapping[str, bool], shapes: list[dict[str, Shape]], inputs: Any) -> None:
        """Builds the model with the defaults, and finds its tasks."""
        stage = Tracker(self._progress, "profile")
        self._switches = {name: on for name, on in self._switches.items() if name not in optimizers}
        subject = Subject(self._graph, self._target, {**self._switches, **optimizers}, self._precision)
        default = subject.build()
        self._compile_seconds = self._elapsed()

        self._feeds = make_feeds(self._graph, shapes, inputs, lambda each: self._runs.attempt(default.compiled, each))
        self._settle(subject, default)
        sized = "; ".join(
            " ".join("x".join(map(str, x.shape)) for x in f.inputs[:3] if x is not None) for f in self._feeds
        )
        stage.finish(f"{len(self.tasks)} kernels worth tuning, at {sized}")

    def _settle(self, subject: Subject, default: ModelBuild) -> None:
        timings = self._runs.profile(default.compiled, self._feeds)
        self._subject, self._default, self.tasks = subject, default, subject.tasks(default, self._feeds, timings)
        self._latency = [statistics.median(timing.seconds) for timing in timings]
        self._runs.latency = max(self._latency)
        self._setting = Setting(self._target.name, self._runs.threads, min(default.memory_bytes, MOST_EVICTED))
        self._judge = Judge(self._setting, self._write)
        resume(self.tasks, self._matcher())

    def start_from(self, parameters: Mapping[str, int]) -> None:
        """Makes these every task's incumbent, whatever they cost. Each takes the ones that it has."""
        for task in self.tasks:
            for size in task.sizes:
                size.parameters = dict(parameters)
                self._write(self._setting.best(task, size))

    def choose_optimizers(self, fixed: Mapping[str, bool]) -> None:
        """Turns each one that the user has not set the other way, and keeps that if the whole model is faster."""
        stage, tried = Tracker(self._progress, "optimizers", len(_GRAPH_CHOICES)), list[str]()
        for name in (name for name in _GRAPH_CHOICES if name not in fixed):
            if tried and self._elapsed() + self._compile_seconds > self._budget / 2:
                break
            switches = {**self._switches, name: name not in self._subject.options.enabled}
            subject = Subject(self._graph, self._target, {**switches, **fixed}, self._precision)
            build, ratios = subject.build(), [1.0]
            # A win must show twice, since it changes every kernel.
            for _ in range(2 if build.compiled.library != self._default.compiled.library else 0):
                found = self._runs.beside(self._default.compiled, build.compiled, self._feeds, self._check_seconds / 2)
                ratios = [math.inf] if isinstance(found, Failure) else [new.over(old) for old, new in found]
                if statistics.mean(ratios) >= _GRAPH_WIN or max(ratios) > 1:
                    break
            else:
                if ratios != [1.0]:
                    self._switches, self._graph_ratio = switches, self._graph_ratio * statistics.mean(ratios)
                    self._settle(subject, build)
            facts = applying.model_key(self._graph), self._switches, round(self._graph_ratio, 4)
            self._write(Switches(self._target.name, SCHEDULES_VERSION, *facts))
            tried.append(f"{name} {'on' if switches[name] else 'off'}: {statistics.mean(ratios):.2f}")
            stage.advance()
        stage.finish(", ".join(tried))

    def search(self, watch: Callable[[Tuning], None]) -> None:
        setting, judge = self._setting, Judge(self._setting, self._write)
        search = Search(self.tasks, setting.threads, setting.own_trials(self._records.of(Trial)))
        scheduler = TaskScheduler(search, judge)
        soonest = time.monotonic() + _LEAST_SEARCH_SHARE * self._budget
        checks = 2 * max(self._check_seconds, 26 * sum(self._latency))

        def deadline() -> float:
            # The check compiles the model twice, with new code for each kernel that has won.
            building = sum(task.trial_seconds for task in self._winners()) + self._default.memory_bytes / 4e7
            return max(self._began + self._budget - checks - building, soonest)

        def tick() -> None:
            self._failures = dict(judge.failures)
            estimate = self._estimate()
            if not self._history or self._history[-1][1] != estimate:
                self._history.append((self._elapsed(), estimate))
            watch(self._report(self._latency, estimate))

        tick()
        scheduler.run(self._runs.workers, deadline, tick)
        self._history.append((self._elapsed(), self._estimate()))

    def check(self) -> Tuning:
        """Compares the tuned model with the default one, and withdraws the records that do not help inside it."""
        stage, before, after = Tracker(self._progress, "check"), self._latency, self._latency
        verdict = "nothing was faster than the defaults"
        for is_last in (False, True):
            if not self._winners():
                break
            build = self._subject.build_with(self._matcher())
            found = self._runs.beside(self._default.compiled, build.compiled, self._feeds, self._check_seconds)
            if isinstance(found, Failure):
                self._judge.withdraw(self._winners())
                verdict = f"the defaults stay, since with the tuned kernels {found.reason}"
                break
            pairs = [(subgraph_seconds(self._default.owners, a), subgraph_seconds(build.owners, b)) for a, b in found]
            doubtful = [task for task in self._winners() if self._judge.correct(task, pairs) >= 1]
            # The figures come from the second comparison, which has had no part in choosing what it measures.
            ratios = [new.over(old) for old, new in found]
            if not is_last:
                self._judge.withdraw(doubtful)
            elif min(cautious_ratio(new.seconds, old.seconds) for old, new in found) >= 1 or max(ratios) > 1:
                self._judge.withdraw(self._winners())
                verdict = "the defaults stay, since the whole model was no faster"
            else:
                before = [statistics.median(old.seconds) for old, _ in found]
                after = [seconds * ratio for seconds, ratio in zip(before, ratios, strict=True)]
                verdict = f"{len(self._winners())} of {len(self.tasks)} kernels keep their tuned parameters"
        self._judge.settle_defaults(self.tasks, self._matcher().current)
        stage.finish(verdict)
        return replace(self._report(before, after), verdict=verdict)

    def _matcher(self) -> Matcher:
        return Matcher(self._records, self._target.name)

    def _winners(self) -> list[Task]:
        return [task for task in self.tasks if task.is_tuned]

    def _write(self, *new: Record) -> None:
        log.append(self._output, *new)
        self._records.all += new

    def _elapsed(self) -> float:
        return time.monotonic() - self._began

    def _estimate(self) -> tuple[float, ...]:
        sizes = [size for task in self.tasks for size in task.sizes]
        saved = [sum(size.shares.get(n, 0) * (1 - size.ratio) for size in sizes) for n in range(len(self._latency))]
        return tuple(seconds * (1 - share) for seconds, share in zip(self._latency, saved, strict=True))

    def _report(self, before: Sequence[float], after: Sequence[float]) -> Tuning:
        # The search's estimates are put on the scale of the last measurement, since the machine's speed drifts.
        scales = [new / old for new, old in zip(before, self._latency, strict=True)]
        return Tuning(
            self._target.name,
            self._runs.threads,
            self._elapsed(),
            sum(task.trials for task in self.tasks),
            tuple(seconds / self._graph_ratio for seconds in before),
            tuple(after),
            kernel_tunings(self.tasks, before),
            tuple((moment, tuple(a * b for a, b in zip(each, scales, strict=True))) for moment, each in self._history),
            self._failures,
            dict(self._switches),
        )
