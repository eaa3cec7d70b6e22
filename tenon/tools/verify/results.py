"""What `verify` reports."""

from dataclasses import dataclass

from tenon.runtime.manifest import PrecisionReport, TensorInfo


@dataclass(frozen=True)
class Comparison:
    """One array against its reference. `max_error` is over the elements that are finite in both."""

    name: str
    ok: bool
    max_error: float
    detail: str


@dataclass(frozen=True)
class Culprit:
    """The first thing that causes a difference."""

    kind: str
    """One of: import, pass, kernel, memory, host, rounding, artifact."""
    name: str
    """Of the pass or the kernel; else empty."""
    nodes: tuple[str, ...]
    detail: str

    def __str__(self) -> str:
        return self.detail


@dataclass(frozen=True)
class Verification:
    reference: str | None
    """None if only checksums were checked."""
    checksums: bool
    """Whether a file's checksums were checked. A wrong one is an ArtifactError."""
    inputs: tuple[TensorInfo, ...] = ()
    made_up: tuple[str, ...] = ()
    outputs: tuple[Comparison, ...] = ()
    culprit: Culprit | None = None
    precision: PrecisionReport | None = None

    @property
    def ok(self) -> bool:
        return all(output.ok for output in self.outputs)

    def __bool__(self) -> bool:
        return self.ok
