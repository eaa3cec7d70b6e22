"""Shows dims under the names that the model gave them.

Models reuse one name for unequal sizes, so dims that no op ties together stay apart in a module, as `N` and `N#1`.
The number is dropped, unless a size in the interface is an expression that needs it to tell the two apart.
"""

import dataclasses
import json
import re

from tenon.runtime.manifest import Manifest, TensorInfo

_NUMBERED = re.compile(r"(.+)#\d+", re.DOTALL)


class DimNames:
    def __init__(self, manifest: Manifest) -> None:
        labels = {dim for info in manifest.inputs for dim in info.shape if isinstance(dim, str)}
        others = {dim for info in manifest.outputs for dim in info.shape if isinstance(dim, str)} | labels
        self._shown: dict[str, str] = {}
        spellings: dict[str, str] = {}
        for label in labels:
            numbered = _NUMBERED.fullmatch(label)
            if numbered and (name := numbered[1]) in labels:
                # Within an expression, a name that is not an identifier is quoted.
                forms = {label: name, json.dumps(name) + label[len(name) :]: json.dumps(name)}
                pattern = _any_of(forms)
                if not any(pattern.search(other) for other in others - {label}):
                    self._shown[label] = name
                    spellings |= forms
        self._spellings, self._pattern = spellings, _any_of(spellings)

    def tensors(self, infos: tuple[TensorInfo, ...]) -> tuple[TensorInfo, ...]:
        return tuple(dataclasses.replace(info, shape=tuple(map(self._dim, info.shape))) for info in infos)

    def text(self, text: str) -> str:
        return self._pattern.sub(lambda match: self._spellings[match[0]], text) if self._spellings else text

    def _dim(self, dim: int | str) -> int | str:
        return self._shown.get(dim, dim) if isinstance(dim, str) else dim


def _any_of(spellings: dict[str, str]) -> re.Pattern[str]:
    return re.compile(rf"(?<!\w)(?:{'|'.join(map(re.escape, spellings))})(?!\d)")
