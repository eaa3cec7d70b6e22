"""Nested tuples, lists and dicts, as their leaves and a structure that can be compared and hashed."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any

from tenon.errors import InputError

Structure = Any
"""None for a leaf. Otherwise the container's type, its keys if it is a dict, and its children's structures."""


def flatten(tree: Any) -> tuple[list[Any], Structure]:
    leaves: list[Any] = []
    return leaves, _walk(tree, leaves)


def _walk(tree: Any, leaves: list[Any]) -> Structure:
    if isinstance(tree, dict):
        return dict, tuple(tree), tuple([_walk(child, leaves) for child in tree.values()])
    if isinstance(tree, list | tuple):
        kind = type(tree) if hasattr(tree, "_make") else list if isinstance(tree, list) else tuple
        return kind, None, tuple([_walk(child, leaves) for child in tree])
    leaves.append(tree)
    return None


def unflatten(structure: Structure, leaves: Iterable[Any]) -> Any:
    return _fill(structure, iter(leaves))


def _fill(structure: Structure, leaves: Iterator[Any]) -> Any:
    if structure is None:
        return next(leaves)
    kind, keys, children = structure
    items = [_fill(child, leaves) for child in children]
    return dict(zip(keys, items, strict=True)) if kind is dict else getattr(kind, "_make", kind)(items)


def paths(structure: Structure) -> list[tuple[Hashable, ...]]:
    """The keys, field names or positions that lead to each leaf."""
    if structure is None:
        return [()]
    kind, keys, children = structure
    steps = keys or getattr(kind, "_fields", range(len(children)))
    return [(step, *rest) for step, child in zip(steps, children, strict=True) for rest in paths(child)]


def flatten_like(structure: Structure, tree: Any) -> list[Any]:
    """What stands in the tree at each of the structure's leaves. A dict's keys may come in any order."""
    if structure is None:
        return [tree]
    kind, keys, children = structure
    if kind is dict and isinstance(tree, dict) and set(tree) == set(keys):
        tree = [tree[key] for key in keys]
    elif kind is dict or not isinstance(tree, list | tuple) or len(tree) != len(children):
        wanted = f"a dict with the keys {list(keys)}" if kind is dict else f"a sequence of {len(children)}"
        size = f" of {len(tree)}" if isinstance(tree, list | tuple) else ""
        found = f"a dict with the keys {list(tree)}" if isinstance(tree, dict) else type(tree).__name__ + size
        raise InputError(f"expected {wanted}, but got {found}")
    return [leaf for child, part in zip(children, tree, strict=True) for leaf in flatten_like(child, part)]


def tree_map(function: Callable[..., Any], tree: Any, *others: Any) -> Any:
    """Applies the function to each leaf of nested tuples, lists and dicts, with the same leaf of the other trees."""
    leaves, structure = flatten(tree)
    return unflatten(structure, map(function, leaves, *(flatten_like(structure, other) for other in others)))
