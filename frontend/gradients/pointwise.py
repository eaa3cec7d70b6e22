"""Gradients of the ops that work on each element alone."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

from tenon.frontend.gradients.reverse import Step, no_gradient, rule, zeros_like
from tenon.ir import nn
from tenon.ir.core import Value

_exp, _log, _sqrt, _sin, _cos, _sinh, _cosh = (
    functools.partial(nn.elementwise, kind) for kind in ("exp", "log", "sqrt", "sin", "cos", "sinh", "cosh")
)

_UNARY: dict[str, Callable[[Value, Value, Value], Value]] = {
    "neg": lambda g, x, y: -g,
    "abs": lambda g, x, y: nn.select(x > 0, g, nn.select(x < 0, -g, 0)),
    "exp": lambda g, x, y: g * y,
    "expm1": lambda g, x, y: g * _exp(x),
    "log": lambda g, x, y: g / x,
    "log1p": lambda g, x, y: g / (x + 1),
    "sqrt": lambda g, x, y: g / (y * 2),
    "sin": lambda g, x, y: g * _cos(x),
    "cos": lambda g, x, y: -g * _sin(x),
    "tan": lambda g, x, y: g * (1 + y * y),
    "sinh": lambda g, x, y: g * _cosh(x),
    "cosh": lambda g, x, y: g * _sinh(x),
    "tanh": lambda g, x, y: g * (1 - y * y),
    "asin": lambda g, x, y: g / _sqrt(1 - x * x),
    "acos": lambda g, x, y: -g / _sqrt(1 - x * x),
    "atan": lambda g, x, y: g / (1 + x * x),
    "asinh": lambda g, x, y: g / _sqrt(x * x + 1),
    "acosh": lambda g, x, y: g / _sqrt(x * x - 1),
    "atanh": lambda g, x, y: g / (1 - x * x),
    "erf": lambda g, x, y: g * _exp(-(x * x)) * (2 / math.sqrt(math.pi)),
    "sigmoid": lambda g, x, y: g * (y * (1 - y)),
    **dict.fromkeys(("floor", "ceil", "round"), lambda g, x, y: zeros_like(g)),
}
"""From the gradient by the result, the operand and the result."""


@rule(nn.Elementwise)
def elementwise(op: nn.Elementwise, step: Step, position: int) -> Value:
    g, y, inputs = step.gradient, step.node.output, step.node.inputs
    if op.kind in _UNARY:
        return _UNARY[op.kind](g, inputs[0], y)
    a, b = inputs[:2]
    match op.kind, position:
        case ("add", _) | ("sub" | "rem", 0):
            return g
        case "sub", 1:
            return -g
        case "mul", _:
            return g * inputs[1 - position]
        case "div", _:
            return -g * y / b if position else g / b
        case "rem", 1:
            return -g * nn.elementwise("round", (a - y) / b)
        case "pow", 0:
            return g * nn.select(nn.equal(b, 0), 0, b * nn.elementwise("pow", a, b - 1))
        case "pow", 1:
            return g * y * _log(nn.select(nn.equal(a, 0), 1, a))
        case "select", _:
            return nn.select(a, g, 0) if position == 1 else nn.select(a, 0, g)
        case "max" | "min", _:
            # Comparing the result, not the operand, lets an activation's input go unstored.
            other = inputs[1 - position]
            won = nn.select(y > other if op.kind == "max" else y < other, g, 0)
            return nn.select(nn.equal(a, b), g * 0.5, won) if all(step.varies) else won
    raise no_gradient(step.node)


@rule(nn.Cast)
def cast(op: nn.Cast, step: Step, position: int) -> Value:
    return nn.cast(step.gradient, step.node.inputs[0].dtype)
