"""Reverse-mode differentiation of `nn`. `reverse.py` walks the nodes, and the other files hold the rules."""

from tenon.frontend.gradients import linear, movement, pointwise, windows  # noqa: F401  (they register their rules)
from tenon.frontend.gradients.reverse import backward

__all__ = ["backward"]
