"""`grad` and its kin, for Python functions."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tenon.errors import InputError, ModelError
from tenon.frontend.gradients import backward
from tenon.frontend.tracing import creation, trace, trees
from tenon.frontend.tracing.operands import array_function, as_value, eagerly
from tenon.frontend.tracing.tensor import Tensor
from tenon.ir import nn
from tenon.ir.builder import current, emit
from tenon.ir.core import Value
from tenon.ir.types import is_float


def value_and_grad(
    function: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """A function that gives `function`'s result, a float scalar, and its gradient by the argument at `argnums`.

    That argument is an array or nested tuples, lists and dicts of them, and the gradient has the same form. With
    `has_aux`, the function returns a pair of the scalar and anything else.
    """
    positions = [argnums] if isinstance(argnums, int) else list(argnums)

    @functools.wraps(function, updated=())
    def differentiated(*args: Any, **options: Any) -> Any:
        if trace.active() is None:
            return eagerly(differentiated, *args, **options)
        if not all(0 <= n < len(args) for n in positions) or len(set(positions)) < len(positions):
            raise InputError(f"cannot differentiate by the argument at {argnums}: {len(args)} were given by position")
        leaves, structure = trees.flatten([args[n] for n in positions])
        variables = [_variable(leaf) for leaf in leaves]
        chosen = dict(zip(positions, trees.unflatten(structure, map(Tensor, variables)), strict=True))
        start = len(current().block.nodes)
        result = function(*(chosen.get(n, arg) for n, arg in enumerate(args)), **options)
        loss = _loss(result, has_aux)
        found = backward(current().block.nodes[start:], {loss: nn.constant(1, loss.dtype)}, variables)
        gradients = trees.unflatten(structure, map(Tensor, found))
        return result, gradients[0] if isinstance(argnums, int) else tuple(gradients)

    return differentiated


def grad(function: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False) -> Callable[..., Any]:
    """As `value_and_grad`, but it gives only the gradient, or with `has_aux` a pair of that and the other result."""
    both = value_and_grad(function, argnums, has_aux)

    @functools.wraps(function, updated=())
    def gradient(*args: Any, **options: Any) -> Any:
        result, gradients = both(*args, **options)
        return (gradients, result[1]) if has_aux else gradients

    return gradient


def _variable(leaf: Any) -> Value:
    """A value of its own, so that other uses of the same array do not count."""
    x = creation.asarray(leaf).value
    if not is_float(x.dtype):
        raise InputError(f"a gradient is taken by floats, and the argument holds {x.type}")
    return emit(nn.Reshape(x.shape), x)


def _loss(result: Any, has_aux: bool) -> Value:
    if has_aux != (isinstance(result, tuple | list) and len(result) == 2):
        raise ModelError("the function must return one scalar, or with has_aux=True, a pair of that and anything")
    loss = as_value(result[0] if has_aux else result)
    if loss.shape != () or not is_float(loss.dtype):
        raise ModelError(f"a gradient needs a function that returns a float scalar, not {loss.type}: sum it first")
    return loss


@array_function
def stop_gradient(x: Any) -> Any:
    """The same values, as constants for `grad`."""

    def stopped(leaf: Any) -> Value:
        value = as_value(leaf)
        return nn.bitcast(nn.bitcast(value, np.dtype(f"u{value.dtype.itemsize}")), value.dtype)  # Integers carry none.

    return trees.tree_map(stopped, x)
