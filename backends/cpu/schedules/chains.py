"""The schedule for a chain of convolutions and poolings. Each link has the schedule that it would have alone.

for each line of the result:    shared among threads
    for each line that this needs from the link before, and that is not yet there:
        (and so on, back to the first link)
        compute it into that link's ring of lines
    compute the line

Lines are numbered through the whole batch. A thread that does not go on where it stopped fills the rings again.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from tenon.backends import expressions
from tenon.backends.cpu.emit import notes
from tenon.backends.cpu.emit.code import Memory, Register
from tenon.backends.cpu.emit.frame import Frame
from tenon.backends.expressions import indices, scalars
from tenon.ir import dims, nn
from tenon.ir.choices import Knobs
from tenon.ir.core import Block, Node, Value, copy_node
from tenon.ir.dims import Dim, Shape
from tenon.ir.kernel import KernelBody, Link

WriteKernel = Callable[[KernelBody, Frame], Dim]


@dataclass(frozen=True)
class _Link:
    body: KernelBody
    sources: list[Value]
    """What each of its arguments is in the chain's body."""
    result: Value

    @property
    def anchor(self) -> Node:
        return next(node for node in self.body.block.nodes if isinstance(node.op, nn.Windowed))

    @property
    def reach(self) -> int:
        """How many lines of its input one window spans."""
        op = self.anchor.op
        assert isinstance(op, nn.Windowed)
        taps = op.window[0] if isinstance(op, nn.Pool) else self.anchor.inputs[1].shape[2]
        return (dims.fixed(taps) - 1) * op.dilations[0] + 1

    def lines_read(self, line: Dim) -> tuple[Dim, Dim]:
        """The first and the end."""
        op, height = self.anchor.op, self.anchor.inputs[0].shape[1]
        assert isinstance(op, nn.Windowed)
        batch, y = indices.unflatten(line, self.result.shape[:2])
        top = y * op.strides[0] - op.before[0]
        return batch * height + dims.clamp(top, 0, height), batch * height + dims.clamp(top + self.reach, 0, height)


@dataclass(frozen=True)
class _Ring:
    """The last few lines of a link's result."""

    memory: Memory
    shape: Shape
    lines: int

    def address(self, index: Sequence[Dim]) -> Dim:
        return indices.flatten([index[1] % self.lines, *index[2:]], (self.lines, *self.shape[2:]))


def write(body: KernelBody, frame: Frame, write_kernel: WriteKernel) -> Dim:
    """Returns the cost in flops."""
    code, links, works = frame.code, list(_links(body)), list[Dim]()
    rings: dict[Value, _Ring] = {}
    for link, reader in itertools.pairwise(links):
        count = reader.reach * dims.product(link.result.shape[2:])
        memory = frame.scratch(scalars.storage_type(link.result.dtype), count)
        rings[link.result] = _Ring(memory, link.result.shape, reader.reach)
    memories = dict(zip(body.block.args, frame.inputs, strict=True)) | {x: ring.memory for x, ring in rings.items()}
    lines_done = frame.scratch("int64", len(links))

    def compute(position: int, start: Dim, end: Dim) -> None:
        link = links[position]
        with code.loop(end, start, limit=dims.product(link.result.shape[:2])) as line:
            if position > 0:
                first, last = link.lines_read(line)
                done = code.as_dim(frame.vectors.load(lines_done, position))
                compute(position - 1, code.let(dims.minimum(dims.maximum(first, done), last)), code.let(last))
                frame.vectors.store(lines_done, position, Register(code.dim(last), "int64"))
            works.append(write_kernel(link.body, _LineFrame(frame, link, line, memories, rings)))

    start, end = frame.share(dims.product(frame.result_type.shape[:2]))
    with code.when(notes.lacks(frame, start)):
        frame.vectors.store_whole(lines_done, 0, code.constant(0, "int64"), len(links))
    compute(len(links) - 1, start, end)
    notes.hold(frame, end)
    return sum(works)


def _links(chain: KernelBody) -> Iterator[_Link]:
    for end in chain.block.nodes:
        if not isinstance(end.op, Link):
            continue
        needed, nodes = set(end.inputs), list[Node]()
        for node in reversed(chain.block.nodes):
            if node.output in needed and not isinstance(node.op, Link):
                needed.update(node.inputs)
                nodes.insert(0, node)
        inside = {node.output for node in nodes}
        sources = list(dict.fromkeys(x for node in nodes for x in node.inputs if x not in inside))
        copies = {x: Value(x.type) for x in sources}
        block = Block(list(copies.values()))
        block.nodes = [copy_node(node, copies) for node in nodes]
        block.results = [copies[end.inputs[0]]]
        yield _Link(KernelBody(end.op.family, block, chain.symbols, variants=end.op.variants), sources, end.output)


class _LineFrame(Frame):
    """The chain's function, as one link sees it while it computes one line."""

    by_lines = True

    def __init__(
        self, chain: Frame, link: _Link, line: Dim, memories: dict[Value, Memory], rings: dict[Value, _Ring]
    ) -> None:
        vars(self).update(vars(chain))
        self._chain, self._line, self._ring = chain, line, rings.get(link.result)
        self.inputs = [memories[x] for x in link.sources]
        self.start_algorithm(expressions.lower(link.body))
        stages = zip(self.algorithm.inputs, link.sources, strict=True)
        self._rings_read = {stage.name: self._reader(rings[x]) for stage, x in stages if x in rings}

    def _reader(self, ring: _Ring) -> Callable[[Sequence[Dim]], Register]:
        return lambda index: self.vectors.load(ring.memory, ring.address(index))

    def start_variant(self, knobs: Knobs) -> None:
        self.knobs, self.emitter.provided = knobs, dict(self._rings_read)

    def scratch(self, dtype: str, count: Dim) -> Memory:
        return self._chain.scratch(dtype, count)

    def share(self, count: Dim) -> tuple[Dim, Dim]:
        each = self.code.let(count // dims.product(self.result_type.shape[:2]))
        return self._line * each, (self._line + 1) * each

    def write_result(self, index: Sequence[Dim]) -> None:
        if self._ring is None:
            return super().write_result(index)
        value = self.emitter.element(self.algorithm.result, index)
        return self.vectors.store(self._ring.memory, self._ring.address(index), value)
