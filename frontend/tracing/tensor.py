"""What a traced function has in the place of arrays, and of the dims that are known only at run time."""

from __future__ import annotations

import importlib
import operator
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import numpy as np

from tenon.errors import ModelError, UnsupportedError
from tenon.frontend.tracing import trace
from tenon.ir import dims, nn
from tenon.ir.builder import Builder, current, resolve
from tenon.ir.core import Graph, Value
from tenon.ir.dims import Dim
from tenon.ir.types import I64, Array, DType, format_shape

_CONTROL = "Use `tenon.cond` for an `if`, `tenon.while_loop` for a loop, or `tenon.numpy.where` for each element."
_NUMBERS = "Use tenon.numpy on it, or `tenon.debug.print` to see it."
_ALIASES = {"abs": "absolute", "amax": "max", "amin": "min", "rint": "round", "invert": "bitwise_not"}


def _function(name: str) -> Callable[..., Any]:
    """The array functions are built on this module, so they are found when they are called."""
    for module in ("elementwise", "reductions", "shapes", "creation", "indexing", "products", "calls"):
        namespace = importlib.import_module(f"tenon.frontend.tracing.{module}")
        if callable(found := vars(namespace).get(_ALIASES.get(name, name))):
            return found
    raise UnsupportedError(f"numpy.{name} cannot take a traced value, and tenon.numpy has no such function")


def _method(name: str, swapped: bool = False) -> Callable[..., Any]:
    return lambda *operands, **options: _function(name)(*(operands[::-1] if swapped else operands), **options)


def _both(name: str) -> tuple[Callable[..., Any], Callable[..., Any]]:
    return _method(name), _method(name, swapped=True)


class Tensor:
    """A traced array, with NumPy's operators and most of its methods."""

    def __init__(self, value: Value, is_weak: bool = False) -> None:
        self._value, self._builder = value, current()
        self.is_weak = is_weak
        """Like a Python number, it takes the dtype of the array beside it."""

    @property
    def value(self) -> Value:
        self._require_in_scope()
        return self._value

    def _require_in_scope(self) -> None:
        builder: Builder | None = current() if trace.active() else None
        while builder is not None and builder is not self._builder:
            builder = builder.parent
        if builder is None:
            raise ModelError(f"{self} is used outside the function, branch or loop that made it: return it from there")

    @property
    def dtype(self) -> DType:
        return self._value.dtype

    @property
    def shape(self) -> tuple[Any, ...]:
        return tuple(map(as_size, self._value.shape))

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Any:
        return as_size(self.value.type.size)

    def __repr__(self) -> str:
        return f"<tenon.Tensor {self.dtype}{format_shape(self._value.shape)}>"

    def _concrete(self, use: str, advice: str) -> Array:
        value, active = self.value, trace.active()
        if active is None or (array := active.array(value)) is None:
            raise ModelError(f"{self} has no value while it is traced, so it cannot {use}. {advice}")
        return array

    def __bool__(self) -> bool:
        return bool(self._concrete("decide a Python `if` or `while`", _CONTROL))

    def __index__(self) -> int:
        return operator.index(self._concrete("be a Python int", f"tenon.numpy takes it as a size. {_CONTROL}"))

    def __int__(self) -> int:
        return int(self._concrete("be a Python int", _CONTROL))

    def __float__(self) -> float:
        return float(self._concrete("be a Python float", _NUMBERS))

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec else repr(self)

    def item(self) -> Any:
        return self._concrete("be a Python number", _NUMBERS).item()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NoReturn:
        advice = "Use the functions of tenon.numpy on it. To index an array by it, write `tenon.numpy.asarray(a)[i]`."
        raise ModelError(f"{self} is traced, so it cannot be a NumPy array. {advice}")

    def __len__(self) -> int:
        if not self.ndim or not isinstance(self.shape[0], int):
            raise ModelError(f"{self} has no fixed length. Use `shape[0]`, and `tenon.while_loop` to go through it.")
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return (self[position] for position in range(len(self)))

    def __setitem__(self, key: Any, value: Any) -> NoReturn:
        raise ModelError("a traced value cannot be changed in place: make a new one, as with tenon.numpy.where")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        if method != "__call__" or options:
            raise ModelError(f"numpy.{ufunc.__name__} takes traced values only plainly: write `a = a + b` for `a += b`")
        return _function(ufunc.__name__)(*operands)

    def __array_function__(self, function: Callable[..., Any], types: Any, args: Any, options: Any) -> Any:
        return _function(function.__name__)(*args, **options)

    def __tenon_call__(self, graph: Graph, inputs: dict[str, Any]) -> Any:
        return _function("call_graph")(graph, inputs)

    def reshape(self, *shape: Any) -> Any:
        return _function("reshape")(self, shape[0] if len(shape) == 1 else shape)

    def transpose(self, *axes: Any) -> Any:
        return _function("transpose")(self, axes[0] if len(axes) == 1 else axes or None)

    T = property(transpose)
    mT = property(lambda self: self.swapaxes(-1, -2))
    __hash__ = object.__hash__
    __getitem__ = _method("index")
    __add__, __radd__ = _both("add")
    __sub__, __rsub__ = _both("subtract")
    __mul__, __rmul__ = _both("multiply")
    __truediv__, __rtruediv__ = _both("divide")
    __floordiv__, __rfloordiv__ = _both("floor_divide")
    __mod__, __rmod__ = _both("remainder")
    __pow__, __rpow__ = _both("power")
    __matmul__, __rmatmul__ = _both("matmul")
    __and__, __rand__ = _both("bitwise_and")
    __or__, __ror__ = _both("bitwise_or")
    __xor__, __rxor__ = _both("bitwise_xor")
    __lshift__, __rlshift__ = _both("left_shift")
    __rshift__, __rrshift__ = _both("right_shift")
    __lt__, __gt__ = _both("less")
    __le__, __ge__ = _both("less_equal")
    __eq__, __ne__ = _method("equal"), _method("not_equal")
    __neg__, __pos__, __abs__, __invert__ = map(_method, ("negative", "positive", "absolute", "bitwise_not"))
    sum, mean, prod, max, min, any, all = map(_method, ("sum", "mean", "prod", "max", "min", "any", "all"))
    var, std, argmax, argmin, cumsum, argsort = map(_method, ("var", "std", "argmax", "argmin", "cumsum", "argsort"))
    astype, copy, clip, round, dot, take = map(_method, ("astype", "copy", "clip", "round", "dot", "take"))
    ravel, flatten, squeeze, swapaxes, repeat = map(_method, ("ravel", "ravel", "squeeze", "swapaxes", "repeat"))


def _on_dims(name: str, compute: Callable[[Dim, Dim], Dim]) -> list[Callable[..., Any]]:
    def apply(*operands: Any) -> Any:
        if all(isinstance(x, Size | int | np.integer) for x in operands):
            return as_size(compute(*(x.dim if isinstance(x, Size) else int(x) for x in operands)))
        return _function(name)(*operands)

    return [apply, lambda a, b: apply(b, a)]


class Size(Tensor):
    """A dim that is known only at run time. It acts as a Python int does, and sums and products of them are sizes."""

    def __init__(self, dim: Dim) -> None:
        self._dim, self._builder, self.is_weak = dim, current(), True
        # A size that the inputs give holds everywhere in the function.
        if (active := trace.active()) and set(dims.symbols(dim)) <= set(active.graph.input_symbols):
            self._builder = active

    @property
    def dim(self) -> Dim:
        self._require_in_scope()
        return resolve(self._dim)

    @property
    def value(self) -> Value:
        return nn.dims_tensor(self.dim)

    @property
    def dtype(self) -> DType:
        return I64

    @property
    def shape(self) -> tuple[Any, ...]:
        return ()

    def __repr__(self) -> str:
        return f"<tenon.Size {self._dim}>"

    def __neg__(self) -> Any:
        return self * -1

    __add__, __radd__ = _on_dims("add", operator.add)
    __sub__, __rsub__ = _on_dims("subtract", operator.sub)
    __mul__, __rmul__ = _on_dims("multiply", operator.mul)
    __floordiv__, __rfloordiv__ = _on_dims("floor_divide", operator.floordiv)
    __mod__, __rmod__ = _on_dims("remainder", operator.mod)


def as_size(dim: Dim) -> Any:
    return dim if isinstance(dim, int) or trace.active() is None else Size(dim)
