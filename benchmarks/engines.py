"""Tenon and its peers, each at its best settings for latency, behind one interface."""

import contextlib
import ctypes
import functools
import multiprocessing
import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

import tenon
from model_inputs import Arrays

# ONNX Runtime and OpenVINO send telemetry unless they are told not to before their first import.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
sys.modules["openvino.tools.ovc"] = None  # type: ignore[assignment]


class RefusedError(Exception):
    """A peer cannot run a model."""


@contextlib.contextmanager
def chatter_on_stderr() -> Iterator[None]:
    """MNN prints its notes on the standard output, where the report goes."""
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        ctypes.CDLL(None).fflush(None)
        os.dup2(saved, 1)
        os.close(saved)


class Engine:
    """`call` is what gets timed: the engine's own Python call. `outputs` runs it and names the results."""

    def __init__(self, call: Callable[[], object], outputs: Callable[[], Arrays]) -> None:
        self.call = call
        self.outputs = outputs


def tenon_engine(module: tenon.Module, feeds: Arrays, threads: int) -> Engine:
    call = functools.partial(tenon.Session(module, threads=threads).run, feeds)
    return Engine(call, call)


def onnxruntime_engine(path: Path, feeds: Arrays, threads: int) -> Engine:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.intra_op_num_threads = threads
    options.inter_op_num_threads = 1
    options.log_severity_level = 3  # Some ops warn on every call, which would be timed.
    session = onnxruntime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    call = functools.partial(session.run, names, feeds)
    return Engine(call, lambda: dict(zip(names, call(), strict=True)))


def openvino_engine(path: Path, feeds: Arrays, threads: int) -> Engine:
    import openvino

    core = openvino.Core()
    try:
        model = core.read_model(path)
    except RuntimeError as error:
        raise RefusedError from error
    model.reshape({name: openvino.PartialShape(list(array.shape)) for name, array in feeds.items()})
    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "NUM_STREAMS": 1,
        "INFERENCE_NUM_THREADS": threads,
        "ENABLE_HYPER_THREADING": threads > 1,  # Otherwise it stops at the number of physical cores.
        "INFERENCE_PRECISION_HINT": "f32",  # Otherwise it computes in bf16 where the CPU can.
    }
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    call = functools.partial(request.infer, feeds, share_inputs=True, share_outputs=True)
    return Engine(call, lambda: {port.get_any_name(): array.copy() for port, array in call().items()})


def mnn_engine(path: Path, feeds: Arrays, threads: int) -> Engine:
    """It ends the process on some models, so another process tries it first."""
    trial = multiprocessing.get_context("spawn").Process(target=_try_mnn, args=(path.absolute(), feeds))
    trial.start()
    trial.join()
    if trial.exitcode:
        raise RefusedError
    return _loaded_in_mnn(path.with_suffix(".mnn"), feeds, threads)


def _try_mnn(path: Path, feeds: Arrays) -> None:
    import _tools  # The converter itself, without the command around it, which reports its use.

    for stream in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    converted = path.with_suffix(".mnn")
    os.chdir(path.parent)  # The converter leaves a file there.
    if not converted.exists():
        _tools.mnnconvert(["mnnconvert", "-f", "ONNX", "--modelFile", str(path), "--MNNModel", str(converted)])
    _loaded_in_mnn(converted, feeds, 1).outputs()


def _loaded_in_mnn(path: Path, feeds: Arrays, threads: int) -> Engine:
    import MNN

    manager = MNN.nn.create_runtime_manager(({"backend": 0, "precision": "high", "numThread": threads},))
    module = MNN.nn.load_module_from_file(str(path), [], [], runtime_manager=manager, shape_mutable=False)
    info, inputs = module.get_info(), []
    for name, declared in zip(info["inputNames"], info["inputs"], strict=True):
        is_float = feeds[name].dtype.kind == "f"  # Its only integers have 32 bits.
        array = feeds[name].astype(np.float32 if is_float else np.int32)
        value = MNN.expr.const(array, list(array.shape), MNN.expr.NCHW, MNN.expr.float if is_float else MNN.expr.int)
        inputs.append(MNN.expr.convert(value, declared.data_format))
        inputs[-1].fix_as_const()

    def outputs() -> Arrays:
        results = [MNN.expr.convert(x, MNN.expr.NCHW) for x in module.forward(inputs)]
        return {name: np.array(x.read()) for name, x in zip(info["outputNames"], results, strict=True)}

    return Engine(functools.partial(module.forward, inputs), outputs)


REFERENCE = "onnxruntime"
PEERS = {REFERENCE: onnxruntime_engine, "openvino": openvino_engine, "mnn": mnn_engine}
UNRELIABLE = ("mnn",)
"""The peers whose time does not count where their outputs are wrong."""
