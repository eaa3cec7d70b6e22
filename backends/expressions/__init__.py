"""Each kernel's algorithm as TVM tensor expressions, written once for all targets."""

from tenon.backends.expressions.algorithm import Algorithm
from tenon.backends.expressions.rules import lower

__all__ = ["Algorithm", "lower"]
