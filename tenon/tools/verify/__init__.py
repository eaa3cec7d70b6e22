"""Checks a compiled module's answers, and finds what makes them wrong."""

from tenon.tools.verify.check import verify
from tenon.tools.verify.results import Comparison, Culprit, Verification

__all__ = ["Comparison", "Culprit", "Verification", "verify"]
