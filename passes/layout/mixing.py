"""Where an algorithm must not mix a product's terms, as Winograd's and Strassen's do, since rounding would show."""

from tenon.ir import nn
from tenon.ir.core import Graph, Node, Value
from tenon.ir.types import Array, is_float
from tenon.passes.fusion.groups import find_users

_LEAST_DENSITY = 7 / 8


def is_masked(weights: Array) -> bool:
    """Whether zeros hide part of the window, or of the channels, from an output. The transforms would mix that in."""
    used = (weights != 0).reshape(*weights.shape[:2], -1)
    live = used[used.any((1, 2))][:, used.any((0, 2))]
    return bool(live.mean() < _LEAST_DENSITY or not live.any((0, 1)).all())


def find_thresholded(graph: Graph) -> set[Value]:
    """The values that go straight, or by way of a bias, a scale or a ReLU, to an op with a step in it."""
    users, found = find_users(graph.body), set[Value]()
    for block in list(graph.body.blocks())[1:]:
        users |= {value: readers for value, readers in find_users(block).items() if value not in users}
    for node in reversed(list(graph.body.walk())):
        match node.op:
            case nn.Elementwise("lt" | "le" | "eq"):
                is_step = not all(_is_slope(user, node) for user in users[node.output])
            case nn.Elementwise("floor" | "ceil" | "round" | "rem") | nn.ArgSort():
                is_step = True
            case nn.Cast(dtype):
                is_step = not is_float(dtype) or node.output in found
            case nn.Elementwise("add" | "sub" | "mul" | "div" | "neg" | "abs" | "max" | "min"):
                is_step = node.output in found and sum(nn.constant_of(x) is None for x in node.inputs) == 1
            case nn.Reshape() | nn.Transpose() | nn.Slice() | nn.Broadcast() | nn.Concat():
                is_step = node.output in found
            case _:
                is_step = False
        found.update(node.inputs if is_step else ())
    return found


def _is_slope(user: Node | None, comparison: Node) -> bool:
    """Whether the comparison only chooses between a value and a function of it, as in PReLU and ELU."""
    match user:
        case Node(nn.Elementwise("select"), [_, a, b]):
            return any(x in comparison.inputs for x in (a, b)) and all(nn.constant_of(x) is None for x in (a, b))
    return False
