"""Matrix products."""

from tenon.errors import ModelError
from tenon.frontend.node import OnnxNode
from tenon.frontend.registry import converts
from tenon.ir import nn
from tenon.ir.core import Value
from tenon.ir.types import F64, is_float


@converts("MatMul")
def matmul(node: OnnxNode) -> Value:
    return nn.matmul(*node.inputs)


@converts("Gemm")
def gemm(node: OnnxNode) -> Value:
    """alpha * a @ b + beta * c. As in BLAS, `c` is not read when beta is 0."""
    a, b, c = node.input(0), node.input(1), node.optional(2)
    if b.rank != 2 or (a.rank != 2 and node.opset < 29):  # since opset 29, `a` is any stack of rows
        raise ModelError(f"it needs two matrices (got {a.type} and {b.type})")
    if node.attribute("transA") and a.rank > 1:
        a = nn.transpose(a, (*range(a.rank - 2), a.rank - 1, a.rank - 2))
    b = nn.transpose(b, (1, 0)) if node.attribute("transB") else b
    alpha, beta = node.attribute("alpha"), node.attribute("beta")
    dtype = a.dtype if is_float(a.dtype) or {alpha, beta} <= {0, 1} else F64

    def scaled(x: Value, factor: float) -> Value:
        return nn.cast(x, dtype) if factor == 1 else nn.cast(x, dtype) * factor

    product = nn.matmul(a, b)
    result = scaled(product, alpha)
    if c is not None and beta != 0:
        result = nn.conform(result + scaled(c, beta), product.shape, "C is larger than the product")
    return nn.cast(result, a.dtype)
