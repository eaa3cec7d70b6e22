import numpy as np
import pytest
import toy_compiler

from tenon.ir.builder import GraphBuilder


@pytest.fixture(scope="session")
def affine_graph():
    """y = (x + shift) * 2, where `shift` defaults to 10."""
    with GraphBuilder() as builder:
        x = builder.input("pixels", np.float32, ["n", 3])
        shift = builder.input("shift", np.float32, [], default=np.array(10, np.float32))
        builder.output("y", (x + shift) * 2)
    return builder.graph


@pytest.fixture(scope="session")
def affine(affine_graph):
    return toy_compiler.compile(affine_graph)
