"""Measuring WebAssembly under Node.js: the runner, the level that it can run, and modules that have a clock."""

from __future__ import annotations

import subprocess
from dataclasses import replace
from pathlib import Path

from tenon.autotune.measure.machines import Lost, Machine
from tenon.autotune.measure.programs import store
from tenon.backends.link import linker, web
from tenon.backends.link.bundle import Bundle
from tenon.backends.targets import Target

_START_SECONDS = 30
_NOT_FOUND = 127
# A script for both sh and Node.js. With these flags, each function is optimised at its first call.
_LAUNCHER = '#!/bin/sh\n":" //; exec node --no-liftoff --wasm-lazy-compilation "$0" "$@"\n'


def is_needed_for(target: Target) -> bool:
    return target.platform.system.library == "wasm"


def runner() -> bytes:
    return (_LAUNCHER + web.starter() + Path(__file__).with_name("runner.mjs").read_text(encoding="utf-8")).encode()


def measured_target(machine: Machine, target: Target) -> Target:
    """The target with only the best level that the machine's Node.js runs. Its records serve all the levels."""
    script = store(machine.folder, [runner()])
    try:
        done = machine.run([f"./{script}", "relaxed"], [script], _START_SECONDS)
    except subprocess.TimeoutExpired:
        raise Lost(f"Node.js does not answer on {machine.name}") from None
    if done.returncode:
        reason = "has no `node` on its PATH" if done.returncode == _NOT_FOUND else f"says: {done.stderr.strip()[-300:]}"
        raise Lost(f"tuning for {target.name} needs Node.js 18 or later, and {machine.name} {reason}")
    # A module cannot detect the engine's features, and the engine has just been asked.
    return replace(target, levels=(replace(target.levels[int(done.stdout.split()[-1])], features=()),))


def library(bundle: Bundle) -> bytes:
    """As the runner loads it: with threads, and with a clock for its launches."""
    platform = (build := web.Build(has_threads=True)).platform(bundle)
    clock = linker.compile_c(Path(__file__).with_name("web_clock.c").read_text(encoding="utf-8"), platform, {})
    objects = {**linker.objects(bundle, platform), "clock.o": clock}
    return build.link(objects, bundle, linker.DEFAULT_PREFIX, "--wrap=tenon_tn_system_nanoseconds")
