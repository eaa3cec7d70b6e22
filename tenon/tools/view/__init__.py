"""Draws a model before and after compiling, as one page that needs no network."""

from tenon.tools.view.build import view

__all__ = ["view"]
