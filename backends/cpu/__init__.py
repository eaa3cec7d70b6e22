"""CPU schedules: each reads a kernel's tensor expressions and writes its loops."""

from tenon.backends.cpu.build import compile_kernels, listing
from tenon.backends.cpu.tiling import panel_width

__all__ = ["compile_kernels", "listing", "panel_width"]
