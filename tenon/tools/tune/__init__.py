"""`tenon.tune`: connects the compiler to the search."""

from tenon.tools.tune.report import KernelTuning, Tuning
from tenon.tools.tune.tuner import tune

__all__ = ["KernelTuning", "Tuning", "tune"]
