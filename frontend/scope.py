"""What the names in an ONNX graph stand for."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TypeAlias

from tenon.errors import ModelError
from tenon.ir.core import Value
from tenon.ir.dims import Expr


class Aggregate:
    """The base of ONNX values that are not tensors, such as sequences. They exist only while importing."""


Imported: TypeAlias = Value | Aggregate


@dataclass
class Scope:
    """A subgraph's scope is a `child`, which sees outer names. A function's body starts a new one."""

    opsets: Mapping[str, int]
    values: ChainMap[str, Imported] = field(default_factory=ChainMap)
    bound: ChainMap[tuple[Value, int, int], list[Expr]] = field(default_factory=ChainMap)
    """The symbols given to a tensor's elements within some bounds, so that all its uses share them."""

    def child(self) -> Scope:
        return Scope(self.opsets, self.values.new_child(), self.bound.new_child())

    def define(self, name: str, value: Imported) -> None:
        if name in self.values.maps[0]:
            raise ModelError(f"{name!r} is defined twice")
        self.values[name] = value

    def lookup(self, name: str) -> Imported:
        if name not in self.values:
            raise ModelError(f"{name!r} is not an input, an initializer or the output of any node")
        return self.values[name]
