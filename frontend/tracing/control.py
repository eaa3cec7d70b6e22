"""Branches and loops on traced values, and the ops for debugging them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tenon.errors import InputError, ModelError
from tenon.frontend.tracing import creation, trace, trees
from tenon.frontend.tracing.operands import array_function, as_value, current_trace, is_weak
from tenon.frontend.tracing.tensor import Tensor
from tenon.ir import nn
from tenon.ir.builder import current, source
from tenon.ir.core import Value
from tenon.ir.types import BOOL, DType


def cond(pred: Any, true_fn: Callable[..., Any], false_fn: Callable[..., Any], *operands: Any) -> Any:
    """`true_fn(*operands) if pred else false_fn(*operands)`, where only the branch that is chosen runs.

    Both must give the same structure, dtypes and ranks. Their sizes may differ.
    """
    if not trace.is_compiling() or not isinstance(pred, Tensor):
        return (true_fn if pred else false_fn)(*operands)
    flag, name = _flag(pred), current_trace().node_name("cond")
    seen: list[tuple[list[Any], trees.Structure]] = []
    dtypes: dict[int, DType] = {}

    def branch(function: Callable[..., Any]) -> list[Value]:
        with source():
            result = function(*operands)
        seen.append(trees.flatten(result))
        leaves = _like(seen[0][1], result, "the branches of cond differ")
        if [x is None for x in leaves] != [x is None for x in seen[0][0]]:
            raise ModelError("the branches of cond differ: only one of them gives None")
        dtypes.update({n: x.dtype for n, x in enumerate(leaves) if hasattr(x, "dtype") and not is_weak(x)})
        return [_state(leaf, dtypes.get(n)) for n, leaf in enumerate(leaves) if leaf is not None]

    def build() -> list[Value]:
        with source(name):
            return nn.cond(flag, lambda: branch(true_fn), lambda: branch(false_fn))

    try:
        values = build()
    except ModelError:
        if len(seen) < 2 or not any(map(is_weak, seen[0][0])):
            raise
        values = build()  # The first branch's Python numbers now take the dtypes of the second's arrays.
    results = map(Tensor, values)
    return trees.unflatten(seen[0][1], [None if leaf is None else next(results) for leaf in seen[0][0]])


def while_loop(cond_fn: Callable[[Any], Any], body_fn: Callable[[Any], Any], state: Any) -> Any:
    """`while cond_fn(state): state = body_fn(state)`, and then the state.

    The state keeps its structure, dtypes and ranks. Its sizes may change.
    """
    if not trace.is_compiling():
        while cond_fn(state):
            state = body_fn(state)
        return state
    leaves, structure = trees.flatten(state)
    first = [_state(leaf) for leaf in leaves]

    def as_tree(values: Sequence[Value]) -> Any:
        return trees.unflatten(structure, map(Tensor, values))

    def body(_: Value, carried: Sequence[Value]) -> tuple[Value, list[Value], list[Value]]:
        with source():
            after = _like(structure, body_fn(as_tree(carried)), "the body of while_loop changes its state's structure")
            last = [_state(leaf, old.dtype) for leaf, old in zip(after, carried, strict=True)]
            return _flag(cond_fn(as_tree(last))), last, []

    starts = _flag(cond_fn(as_tree(first)))
    with source(current_trace().node_name("while_loop")):
        return as_tree(nn.loop(None, starts, first, body))


def _flag(x: Any) -> Value:
    flag = as_value(x, BOOL)
    if flag.type.size != 1:
        raise ModelError(f"a condition must be one bool, not {flag.type}: reduce it with any() or all()")
    return flag


def _state(leaf: Any, dtype: DType | None = None) -> Value:
    takes_dtype = dtype is not None and is_weak(leaf) and (dtype.kind not in "biu" or as_value(leaf).dtype.kind != "f")
    return creation.asarray(leaf, dtype if takes_dtype else None).value


def _like(structure: trees.Structure, tree: Any, problem: str) -> list[Any]:
    try:
        leaves = trees.flatten_like(structure, tree)
    except InputError as error:
        raise ModelError(f"{problem}: {error}") from None
    if any(isinstance(leaf, dict | list | tuple) for leaf in leaves):
        raise ModelError(f"{problem}: several values stand in the place of one")
    return leaves


@array_function
def check(condition: Any, message: str = "a check failed") -> None:
    """Fails the run with an `InputError` unless every element is true."""
    flags = as_value(condition, BOOL)
    nn.check(nn.reduce("min", flags, range(flags.rank)), str(message), debug=True)


@array_function
def show(text: Any, *values: Any) -> None:
    """Writes the text and each value to standard error, whenever a run gets here."""
    label, values = (text, values) if isinstance(text, str) else ("", (text, *values))
    if not values:
        raise ModelError("give a value to print after the text")
    for value in values:
        current().emit(nn.Print(label), [as_value(value)])
