"""Ops that check and show values inside a compiled function. The optimizer `debug_stripper` removes them."""

from tenon.frontend.tracing.control import check
from tenon.frontend.tracing.control import show as print

__all__ = ["check", "print"]
