"""Sequential ops and control flow, compiled, against the interpreter."""

import numpy as np
import pytest

from support.graphs import check, random
from tenon.ir import nn

LENGTHS = [{"n": n} for n in (0, 1, 2, 7, 33, 1000)]


@pytest.mark.parametrize("descending", [False, True])
def test_argsort_is_stable(descending):
    check(lambda x: nn.argsort(x, descending), ("int32", [3, "n"]), sizes=LENGTHS)


def test_argsort_takes_nan_as_the_largest():
    x = np.array([1, np.nan, -np.inf, np.inf, np.nan, 0.0, -0.0], np.float32)
    check(lambda x: [nn.argsort(x), nn.argsort(x, descending=True)], x)


@pytest.mark.parametrize("axis", [0, 1])
def test_cumulative(axis):
    check(lambda x: nn.cumulative("sum", x, axis), (3, "n"), sizes=LENGTHS)
    check(lambda x: nn.cumulative("prod", x, axis), ("int32", [4, 19]))


@pytest.mark.parametrize("combiner", ["set", "add", "mul", "max", "min"])
def test_scatter_applies_repeated_rows_in_order(combiner):
    check(lambda x, i, u: nn.scatter(x, i, u, combiner), (10, 3, 5), random((23,), "int64"), (23, 3, 5))


def test_nonzero_binds_a_size_at_run_time():
    check(lambda x: nn.gather(x, nn.nonzero(x > 0.5)) * 2, ("n",), sizes=LENGTHS)


@pytest.mark.parametrize("flag", [False, True])
def test_branches_of_different_sizes(flag):
    check(lambda c, x: nn.cond(c, lambda: [nn.concat([x, x], 0)], lambda: [-x])[0] + 1, np.array(flag), (5,))


def test_loop_with_a_growing_value_and_stacked_results():
    def grow(x):
        def body(i, carried):
            longer = nn.concat([carried[0], x * nn.cast(i, x.dtype)], 0)
            return i < 3, [longer], [nn.reduce("sum", longer, [0])]

        return nn.loop(10, None, [x], body)

    check(grow, ("n",), sizes=LENGTHS[:4])
