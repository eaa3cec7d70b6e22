"""When two arrays count as the same answer."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from tenon.errors import InputError
from tenon.ir.types import BF16, F16, Array, is_float
from tenon.tools.verify.results import Comparison

_RTOL, _ATOL = 1e-3, 1e-5
_NARROW_RTOL = {F16: 1e-2, BF16: 5e-2}
_MASKED = 1e30  # Masks stand in for infinity with the largest float, which says nothing of a tensor's scale.


@dataclass(frozen=True)
class Tolerance:
    """A float may be off by `atol + rtol * the largest size in its array`.

    Its own size would be too strict, since a sum that nearly cancels keeps the rounding error of its terms.
    """

    rtol: float | None = None
    atol: float | None = None

    def __post_init__(self) -> None:
        for name, value in (("rtol", self.rtol), ("atol", self.atol)):
            if value is not None and not (isinstance(value, int | float) and 0 <= value < math.inf):
                raise InputError(f"{name} must be a finite number of at least 0, not {value!r}")

    def compare_run(self, run: Callable[[], Mapping[str, Array]], expected: Mapping[str, Array]) -> list[Comparison]:
        """A run that refuses the inputs differs, since the reference took them."""
        try:
            actual = run()
        except InputError as error:
            return [Comparison(name, False, 0.0, f"the run failed: {error}") for name in expected]
        return [self.compare(name, actual[name], array) for name, array in expected.items()]

    def compare(self, name: str, actual: Array, expected: Array) -> Comparison:
        if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
            types = f"{actual.dtype}{list(actual.shape)}, but should be {expected.dtype}{list(expected.shape)}"
            return Comparison(name, False, 0.0, f"it is {types}")
        with np.errstate(all="ignore"):
            got, wanted = actual.astype(np.float64).ravel(), expected.astype(np.float64).ravel()
            errors = np.abs(got - wanted)
            errors[~np.isfinite(errors)] = 0
            if is_float(expected.dtype):
                same = (got == wanted) | (np.isnan(got) & np.isnan(wanted))
                close = np.isfinite(wanted) & (np.abs(got - wanted) <= self._allowed(wanted, expected.dtype))
                wrong = ~(same | close)
            else:
                wrong = actual.ravel() != expected.ravel()
        largest = float(errors.max(initial=0))
        if not wrong.any():
            return Comparison(name, True, largest, f"the largest error is {largest:.3g}")
        worst = int(np.argmax(np.where(wrong, errors, -1)))
        index = [int(position) for position in np.unravel_index(worst, expected.shape)]
        example = f"at {index} it is {actual.flat[worst]!s}, but should be {expected.flat[worst]!s}"
        return Comparison(name, False, largest, f"{wrong.sum()} of {wrong.size} values differ; {example}")

    def _allowed(self, wanted: Array, dtype: np.dtype) -> Array:
        rtol = _NARROW_RTOL.get(dtype, _RTOL) if self.rtol is None else self.rtol
        sizes = np.abs(wanted)
        scale = sizes[sizes < _MASKED].max(initial=0)
        return (_ATOL if self.atol is None else self.atol) + rtol * np.maximum(sizes, scale)


def first_difference(comparisons: list[Comparison]) -> Comparison | None:
    return next((comparison for comparison in comparisons if not comparison.ok), None)
