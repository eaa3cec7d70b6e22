"""CPU schedules: each reads a kernel's tensor expressions and writes its loops."""

from tenon.backends.cpu.build import compile_kernels, listing
from tenon.backends.cpu.layouts import Layouts

__all__ = ["Layouts", "compile_kernels", "listing"]
