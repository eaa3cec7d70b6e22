import numpy as np

from tenon.ir import nn
from tenon.ir.builder import GraphBuilder, current, source
from tenon.ir.core import Node, Value
from tenon.ir.interpreter import interpret
from tenon.ir.rewrite import has_one_use, rewrite
from tenon.ir.types import F32, I64
from tenon.ir.verifier import verify


def cancel_negations(node):
    match node:
        case Node(nn.Elementwise("neg"), [Value(Node(nn.Elementwise("neg"), [x]))]):
            return x
    return None


def subtract_negation(node):
    match node:
        case Node(nn.Elementwise("add"), [a, Value(Node(nn.Elementwise("neg"), [b])) as negated]):
            return a - b if has_one_use(negated) else None
    return None


def take_first_branch(node):
    if not isinstance(node.op, nn.If):
        return None
    branch = node.regions[0].copy()
    current().block.nodes += branch.nodes
    return branch.results


def rewritten(build, *rules):
    with GraphBuilder() as builder:
        for position, result in enumerate(build(builder.input("x", F32, ["n"]))):
            builder.output(f"y{position}", result)
    feeds = {"x": np.array([1, -2, 3], F32)}
    before = interpret(builder.graph, feeds)
    fired = rewrite(builder.graph, rules)
    verify(builder.graph)
    np.testing.assert_equal(interpret(builder.graph, feeds), before)
    return builder.graph, fired


def labels(graph):
    return [node.op.label for node in graph.body.walk()]


def negated(x, times):
    for _ in range(times):
        x = -x
    return x


def test_a_long_chain_collapses_without_recursion():
    graph, fired = rewritten(lambda x: [negated(x, 3001)], cancel_negations)
    assert (labels(graph), fired) == (["neg"], {"cancel_negations": 1500})


def test_a_value_with_another_use_stays():
    graph, _ = rewritten(lambda x: [once := -x, -once], cancel_negations)
    assert labels(graph) == ["neg"]
    assert graph.body.results[1] is graph.body.args[0]


def test_use_counts_follow_the_rewrites():
    def build(x):
        once = -x
        return [x + once, -once]

    assert labels(rewritten(build, subtract_negation)[0]) == ["neg", "add", "neg"]
    assert labels(rewritten(build, subtract_negation, cancel_negations)[0]) == ["sub"]


def test_the_replacement_inherits_the_sources_of_all_it_replaces():
    def build(x):
        with source("first"):
            once = -x
        with source("second"):
            return [x + once]

    graph, _ = rewritten(build, subtract_negation)
    assert graph.body.nodes[0].sources == ("first", "second")


def test_what_a_rule_built_in_vain_is_dropped():
    def hesitate(node):
        nn.check(nn.constant(False), "never emitted")

    graph, fired = rewritten(lambda x: [-x], hesitate)
    assert (labels(graph), fired) == (["neg"], {})


def test_rules_reach_into_regions_and_across_their_edge():
    def build(x):
        once = -x
        return nn.cond(nn.constant(True), lambda: [-once], lambda: [negated(x, 3)])

    assert labels(rewritten(build, cancel_negations)[0]) == ["constant", "if", "neg"]


def test_erasing_a_region_releases_each_captured_use_once():
    def build(x):
        shared = x * x
        return [*nn.cond(nn.constant(True), lambda: [x], lambda: [-shared]), shared]

    assert labels(rewritten(build, take_first_branch)[0]) == ["mul"]


def test_an_inlined_region_keeps_what_it_captures():
    def build(x):
        shared = x * x
        return nn.cond(nn.constant(True), lambda: [-shared], lambda: [-shared])

    assert labels(rewritten(build, take_first_branch)[0]) == ["mul", "neg"]


def test_effects_outlive_their_operands_users():
    def build(x):
        nn.check(nn.reduce("max", x, [0]) > 0, "kept")
        return [negated(x, 2)]

    assert labels(rewritten(build, cancel_negations)[0]) == ["reduce", "constant", "lt", "check"]


def test_a_rule_makes_symbols_that_differ_from_the_graphs():
    def bind_again(node):
        if node.op != nn.Elementwise("neg"):
            return None
        nn.bind_dims(nn.constant([1], I64), "n")
        return node.inputs[0] * -1

    graph, _ = rewritten(lambda x: [negated(x, 2)], bind_again)
    assert len({*graph.input_symbols, *(symbol for node in graph.body.nodes for symbol in node.op.binds)}) == 3
