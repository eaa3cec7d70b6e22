import numpy as np
import pytest

from tenon.errors import ModelError
from tenon.ir import dims, nn
from tenon.ir.builder import GraphBuilder
from tenon.ir.core import Block, Node, Value
from tenon.ir.kernel import Fused
from tenon.ir.types import F32, I64, TensorType
from tenon.ir.verifier import verify


@pytest.fixture
def graph():
    """neg, then an If whose first branch binds a symbol, then abs."""
    with GraphBuilder() as builder:
        x, flag = builder.input("x", F32, ["n"]), builder.input("flag", bool, [])
        negated = -x
        (chosen,) = nn.cond(flag, lambda: [nn.gather(x, nn.nonzero(negated < 0))], lambda: [negated * x])
        builder.output("y", nn.elementwise("abs", chosen))
    verify(builder.graph)
    return builder.graph


def branches(graph):
    return graph.body.nodes[1].regions


def refused(graph, problem):
    with pytest.raises(ModelError, match=problem) as caught:
        verify(graph)
    return caught.value


def test_use_before_definition(graph):
    graph.body.nodes.reverse()
    assert refused(graph, "before its definition").node is graph.body.nodes[0]


def test_capture_of_a_later_value(graph):
    nodes = graph.body.nodes
    nodes[0], nodes[1] = nodes[1], nodes[0]
    refused(graph, "before its definition")


def test_use_outside_the_region(graph):
    graph.body.results = branches(graph)[1].results
    refused(graph, "outside its region")


def test_use_in_the_other_branch(graph):
    first, second = branches(graph)
    second.results = first.results
    refused(graph, "outside its region")


def test_a_node_listed_twice(graph):
    graph.body.nodes.append(graph.body.nodes[0])
    refused(graph, "defined twice")


def test_a_symbol_outside_its_region(graph):
    (count,) = (symbol for node in branches(graph)[0].nodes for symbol in node.op.binds)
    graph.body.nodes.append(Node(nn.Iota(count), [], [TensorType(I64, (count,))]))
    refused(graph, "symbol count, which has no value")


def test_a_symbol_bound_twice(graph):
    size = Node(nn.Constant(np.asarray(1, I64)), [], [TensorType(I64, ())])
    graph.body.nodes += [size, Node(nn.BindDims(graph.input_symbols), size.outputs, [])]
    refused(graph, "already has a value")


def test_an_input_symbol_that_never_stands_alone():
    with GraphBuilder() as builder:
        builder.output("y", builder.input("x", F32, [dims.symbol("n") * 2]))
    refused(builder.graph, "symbol n, which has no value")


def test_a_stale_type(graph):
    graph.body.nodes[0].output.type = TensorType(F32, (3,))
    refused(graph, r"should give float32\[n\]")


def test_a_wrong_operand_count(graph):
    graph.body.nodes[1].inputs *= 2
    refused(graph, "does not take these 2 operand")


def test_a_branch_with_the_wrong_result(graph):
    branches(graph)[1].results = [graph.body.args[1]]
    refused(graph, "wrong type")


def test_an_isolated_region_cannot_capture(graph):
    x = graph.body.args[0]
    graph.body.nodes.append(Node(Fused("elementwise", x.type), [x], [x.type], [Block([Value(x.type)], [], [x])]))
    refused(graph, "outside its region")


def test_a_composite_axis_out_of_range(graph):
    x = graph.body.args[0]
    for op in (nn.LayerNorm(1, 1e-5), nn.LayerNorm(-1, 1e-5), nn.Softmax(-1)):
        graph.body.nodes[3:] = [Node(op, [x], [x.type])]
        refused(graph, "axis")


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("output_names", []),
        ("input_names", ["x", "x"]),
        ("defaults", {"z": np.ones(1)}),
        ("defaults", {"x": np.ones(1)}),
    ],
)
def test_the_boundary(graph, field, value):
    setattr(graph, field, value)
    refused(graph, "name|default")
