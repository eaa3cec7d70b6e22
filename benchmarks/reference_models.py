"""The reference models: where each comes from, what it is timed on, and when its outputs count as right.

To add one, add an entry to MODELS, and its target speed-up to targets.toml.
"""

import functools
import importlib.metadata
import importlib.util
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

Arrays = dict[str, NDArray[Any]]

_EXPORT_PACKAGES = ("torch", "transformers", "onnxscript")


class UnavailableError(Exception):
    """A model is not in the cache, and cannot be fetched."""


class ExporterMissingError(UnavailableError):
    """A model must be exported, and the packages that do so are not installed."""


class Source(Protocol):
    def write(self, path: Path) -> None: ...


@dataclass(frozen=True)
class HubFile:
    """An ONNX file in a repository on the Hugging Face Hub."""

    repo: str
    file: str

    def write(self, path: Path) -> None:
        from huggingface_hub import hf_hub_download

        os.replace(hf_hub_download(self.repo, self.file, local_dir=path.parent / "download"), path)


@dataclass(frozen=True)
class PackageFile:
    """An ONNX file that ships inside an installed distribution."""

    distribution: str
    file: str

    def write(self, path: Path) -> None:
        for file in importlib.metadata.files(self.distribution) or ():
            if file.name == self.file:
                shutil.copyfile(str(file.locate()), path)
                return
        raise FileNotFoundError(f"{self.distribution} holds no {self.file}")


@dataclass(frozen=True)
class Exported:
    """A PyTorch model on the Hugging Face Hub. `kind` is a key of export_model.EXPORTERS."""

    repo: str
    kind: str

    def write(self, path: Path) -> None:
        if missing := [name for name in _EXPORT_PACKAGES if importlib.util.find_spec(name) is None]:
            raise ExporterMissingError(
                f'exporting {self.repo} needs {", ".join(missing)}: run `pip install ".[bench-export]"` in the checkout'
            )
        # Its own process keeps PyTorch's threads and chatter away from the measurements.
        script = Path(__file__).with_name("export_model.py")
        command = [sys.executable, str(script), self.kind, self.repo, str(path)]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        if result.returncode:
            raise RuntimeError(result.stderr.strip()[-500:])


def relative_difference(actual: NDArray[Any], expected: NDArray[Any]) -> float:
    """The largest difference over the largest reference value. Infinite for a wrong shape or dtype, or for NaN."""
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        return np.inf
    reference = expected.astype(np.float64)
    difference = np.abs(actual - reference).max(initial=0) / (np.abs(reference).max(initial=0) or 1)
    return np.inf if np.isnan(difference) else float(difference)


@dataclass(frozen=True)
class Model:
    source: Source
    cases: Mapping[str, Callable[[], Arrays]]
    """For each row of results, its label and its inputs. All rows run the same compiled module."""
    distance: Callable[[NDArray[Any], NDArray[Any]], float] = relative_difference
    tolerance: float = 1e-3

    def difference(self, actual: Arrays, expected: Arrays) -> float:
        """The distance of the worst output. Outputs agree when this is under the tolerance."""
        if list(actual) != list(expected):
            return np.inf
        return max(self.distance(actual[name], expected[name]) for name in expected)


def picture(height: int = 224, width: int = 224) -> Arrays:
    """A normalised image with patches at several scales, so that early and late layers both respond."""
    random = np.random.default_rng(0)
    image = np.zeros((1, 3, height, width), np.float32)
    for patch in (1, 4, 16, 56):
        coarse = random.standard_normal((1, 3, height // patch + 1, width // patch + 1), np.float32)
        image += coarse.repeat(patch, axis=2).repeat(patch, axis=3)[:, :, :height, :width] / 2
    return {"x": image}


def sentences(batch: int, length: int) -> Arrays:
    """Random words of BERT's vocabulary. Each row is shorter than the one before, so the mask matters."""
    lengths = np.maximum(length - 3 * np.arange(batch), 1)[:, None]
    positions = np.arange(length)
    mask = (positions < lengths).astype(np.int64)
    words = np.random.default_rng(0).integers(2000, 30000, (batch, length), np.int64)
    second_half = (2 * positions >= lengths).astype(np.int64)
    return {"input_ids": words * mask, "attention_mask": mask, "token_type_ids": second_half * mask}


MODELS: dict[str, Model] = {
    "resnet18": Model(Exported("microsoft/resnet-18", "image-classifier"), {"1x3x224x224": picture}),
    "resnet50": Model(Exported("microsoft/resnet-50", "image-classifier"), {"1x3x224x224": picture}),
    "minilm": Model(
        HubFile("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
        {"1x128": functools.partial(sentences, 1, 128), "1x16": functools.partial(sentences, 1, 16)},
    ),
}


def folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "tenon", "models")


def fetch(name: str) -> Path:
    """The model's ONNX file, downloaded or exported first if the cache lacks it."""
    source, path = MODELS[name].source, folder() / f"{name}.onnx"
    if path.exists():
        return path
    print(f"Fetching {name} into {folder()}", file=sys.stderr)
    try:
        folder().mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder()) as workspace:
            partial = Path(workspace, path.name)
            source.write(partial)
            partial.replace(path)
    except UnavailableError:
        raise
    except Exception as error:  # The hub's client raises errors of its own, and of its HTTP library.
        raise UnavailableError(f"cannot fetch {name}: {error}") from error
    return path
