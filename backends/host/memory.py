"""How much of a caller's arena a model needs. It follows the allocations of context.c, derived.c and memory.c."""

from tenon.backends.host.program import HostProgram
from tenon.backends.link.bundle import StaticMemory
from tenon.ir import dims, exec
from tenon.ir.core import Graph
from tenon.ir.dims import Dim
from tenon.ir.exec import ALIGNMENT, aligned

_CONTEXT_BYTES = 5632
_SLOT_BYTES = 8
_STACK_GROWTH = 8
"""A stacked result doubles as it grows, and each size that it has outgrown may still be held."""


def constant_scratch(program: HostProgram) -> int:
    return max((aligned(size) for size in _scratch_sizes(program) if isinstance(size, int)), default=0)


def static_memory(program: HostProgram, graph: Graph) -> StaticMemory | None:
    """None if any size depends on the inputs' shapes or values."""
    nodes = [node for block in graph.body.blocks() for node in block.nodes if node.op.name.startswith("exec.")]
    buffers = [*graph.body.args, *(value for node in nodes for value in node.outputs)]
    if not all(value.type.is_static for value in buffers) or dims.symbols(*_scratch_sizes(program)):
        return None
    pool = outputs = 0
    for node in nodes:
        blocks = sum(_pool_block(dims.bounds(value.type.nbytes)[1]) for value in node.outputs)
        if isinstance(node.op, exec.Output):
            outputs += blocks
        elif isinstance(node.op, exec.Alloc):
            pool += 2 * blocks  # In a loop, the last iteration's may still be alive.
        elif isinstance(node.op, exec.Loop):
            pool += _STACK_GROWTH * blocks
    state = aligned(_CONTEXT_BYTES + _SLOT_BYTES * (len(program.code.first_values) + program.buffer_count))
    arena = max(program.code.first_values[program.arena_bytes], ALIGNMENT)
    scratch = max(constant_scratch(program), ALIGNMENT)
    return StaticMemory(
        ALIGNMENT + state + program.derived.size + aligned(arena) + scratch + pool + outputs, scratch, outputs
    )


def _scratch_sizes(program: HostProgram) -> list[Dim]:
    return [program.kernels[name].scratch_bytes for name in {call.kernel for call in program.calls}]


def _pool_block(size: int) -> int:
    """There are four sizes for each power of two, and a block has a header."""
    last = max(size, ALIGNMENT) - 1
    shift = last.bit_length() - 3
    return aligned(((last >> shift) + 1) << shift) + ALIGNMENT
