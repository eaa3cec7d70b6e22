"""What a warm call costs, counted in bytecodes and allocations so that a busy machine makes no difference."""

import sys

import numpy as np
import pytest
import toy_compiler

import tenon
from support.graphs import holdings, trace


def count_bytecodes(function, *arguments):
    count = 0

    def step(frame, event, argument):
        nonlocal count
        frame.f_trace_opcodes = True
        count += event == "opcode"
        return step

    previous = sys.gettrace()
    sys._getframe().f_trace_opcodes = True  # Python 3.12 needs this before tracing starts.
    sys.settrace(step)
    try:
        function(*arguments)
    finally:
        sys.settrace(previous)
    return count


def session_of(ports):
    return tenon.Session(toy_compiler.compile(trace(lambda *xs: [x * x + x for x in xs], *[["n"]] * ports)), threads=1)


def feeds_of(ports, size):
    return {f"x{n}": np.full(size, n, np.float32) for n in range(ports)}


def test_a_warm_call_is_short_and_allocates_nothing():
    session, feeds = session_of(1), feeds_of(1, 4)
    session.run(feeds)
    warm = holdings(session)
    assert 0 < count_bytecodes(session.run, feeds) < 260
    assert holdings(session) == warm
    assert warm["peak_bytes"] == warm["bytes_in_use"] == warm["arena_bytes"] + warm["scratch_bytes"]
    session.close()
    assert not any(session.memory_stats().values())


def test_many_changing_shapes_cost_little_each():
    session = session_of(60)
    session.run(feeds_of(60, 9))
    warm = holdings(session)
    assert count_bytecodes(session.run, feeds_of(60, 5)) < 60 * 190
    for size in (0, 7, 2):
        assert [y.tolist() for y in session.run(feeds_of(60, size)).values()] == [[n * n + n] * size for n in range(60)]
    assert holdings(session) == warm
    with pytest.raises(tenon.InputError, match="'x59' has rank 20"):
        session.run(feeds_of(60, 2) | {"x59": np.zeros([1] * 20, np.float32)})
