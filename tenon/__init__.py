"""Tenon compiles ONNX models to standalone SIMD code.

module = tenon.compile("model.onnx")
outputs = module.run({"x": x})
"""

import importlib
from typing import TYPE_CHECKING

from tenon.errors import ArtifactError, InputError, ModelError, TargetError, TenonError, UnsupportedError

__version__ = "0.1.0"

__all__ = [
    "OPTIMIZERS",
    "ArtifactError",
    "Calibration",
    "DeviceArray",
    "Graph",
    "InputError",
    "ModelError",
    "Module",
    "Session",
    "Stage",
    "TargetError",
    "TenonError",
    "UnsupportedError",
    "__version__",
    "calibrate",
    "compile",
    "export",
    "import_model",
    "load",
    "onnx_backend",
    "opt",
    "optimize",
    "profile",
    "tune",
    "verify",
    "view",
]

# Each name is imported on first use, so that loading and running a module import neither TVM nor ONNX.
_HOMES = {
    "calibrate": "tenon.compiler",
    "Calibration": "tenon.precision.calibration",
    "compile": "tenon.compiler",
    "import_model": "tenon.compiler",
    "optimize": "tenon.compiler",
    "Graph": "tenon.ir.core",
    "OPTIMIZERS": "tenon.passes.pipeline",
    "Stage": "tenon.progress",
    "DeviceArray": "tenon.runtime.devices",
    "Module": "tenon.runtime.module",
    "load": "tenon.runtime.module",
    "Session": "tenon.runtime.session",
    "export": "tenon.tools.export",
    "opt": "tenon.tools.opt",
    "profile": "tenon.tools.profile",
    "tune": "tenon.tools.tune",
    "verify": "tenon.tools.verify",
    "view": "tenon.tools.view",
}
_SUBMODULES = ("onnx_backend",)

if TYPE_CHECKING:
    from tenon import onnx_backend
    from tenon.compiler import calibrate, compile, import_model, optimize
    from tenon.ir.core import Graph
    from tenon.passes.pipeline import OPTIMIZERS
    from tenon.precision.calibration import Calibration
    from tenon.progress import Stage
    from tenon.runtime.devices import DeviceArray
    from tenon.runtime.module import Module, load
    from tenon.runtime.session import Session
    from tenon.tools.export import export
    from tenon.tools.opt import opt
    from tenon.tools.profile import profile
    from tenon.tools.tune import tune
    from tenon.tools.verify import verify
    from tenon.tools.view import view
else:
    # Hidden from type checkers, which would otherwise accept any misspelt name.
    def __getattr__(name: str) -> object:
        if name in _SUBMODULES:
            return importlib.import_module(f"tenon.{name}")
        if name not in _HOMES:
            raise AttributeError(f"module 'tenon' has no attribute {name!r}")
        value = globals()[name] = getattr(importlib.import_module(_HOMES[name]), name)
        return value

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
