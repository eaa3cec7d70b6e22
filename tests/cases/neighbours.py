"""For each kind of fault among the cases, graphs that differ in axis, mode, sign, opset or dtype.

A family yields variants. Each variant is one model with many outputs, since compiling costs far more than running.
"""

import itertools

import numpy as np
import onnx
import onnx.parser

from support.graphs import random

FAMILIES = []
SPECIALS = [0.0, -0.0, 1.5, -2.0, np.inf, -np.inf, np.nan]
FAR = 2**63 - 1


def family(function):
    FAMILIES.append(function)
    return function


class Variant:
    """A model under construction. A string operand is a value's name, and any other becomes an initializer."""

    def __init__(self, opset=18):
        self.opset, self.feeds, self.expected = opset, {}, {}
        self._inputs, self._nodes, self._initializers, self._outputs = [], [], [], []

    def feed(self, array, dims=None, name=None, default=None):
        name, array = name or f"x{len(self._inputs)}", np.asarray(array)
        code = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
        self._inputs.append(onnx.helper.make_tensor_value_info(name, code, array.shape if dims is None else dims))
        if default is not None:
            self._initializers.append(onnx.numpy_helper.from_array(default, name))
        if array is not default:
            self.feeds[name] = array
        return name

    def constant(self, value):
        self._initializers.append(onnx.numpy_helper.from_array(np.asarray(value), f"k{len(self._initializers)}"))
        return self._initializers[-1].name

    def op(self, op_type, *operands, name=None, **attributes):
        names = [operand if isinstance(operand, str) else self.constant(operand) for operand in operands]
        self._nodes.append(onnx.helper.make_node(op_type, names, [name or f"t{len(self._nodes)}"], **attributes))
        return self._nodes[-1].output[0]

    def out(self, op_type, *operands, expect=None, **attributes):
        """An op whose result is an output. It should equal `expect`, or else what ONNX Runtime gives."""
        self._outputs.append(name := self.op(op_type, *operands, **attributes))
        if expect is not None:
            self.expected[name] = np.asarray(expect)
        return name

    def model(self):
        outputs = [onnx.ValueInfoProto(name=name) for name in self._outputs]
        graph = onnx.helper.make_graph(self._nodes, "variant", self._inputs, outputs, self._initializers)
        return onnx.helper.make_model(graph, ir_version=10, opset_imports=[onnx.helper.make_opsetid("", self.opset)])


def floats(*values):
    return np.array(values, np.float32)


@family
def pool_windows_at_the_edge():
    for sizes, kernel, stride, pad in [((7,), 3, 2, 1), ((5, 6), 2, 2, 1), ((6, 7), 3, 3, 0), ((4, 5, 3), 2, 3, 1)]:
        v, rank = Variant(22), len(sizes)
        x = v.feed(random((1, 2, *sizes)) - 1)
        for ceil_mode in (1, 0):
            window = {"kernel_shape": [kernel] * rank, "strides": [stride] * rank, "pads": [pad] * 2 * rank}
            v.out("MaxPool", x, ceil_mode=ceil_mode, **window)
            for count_include_pad in (0, 1):
                v.out("AveragePool", x, ceil_mode=ceil_mode, count_include_pad=count_include_pad, **window)
        yield v


@family
def pads_before_windows():
    settings = [("constant", 0), ("constant", 3), ("constant", -np.inf), ("reflect", 0), ("edge", 0), ("wrap", 0)]
    for (mode, fill), spatial in itertools.product(settings, [(1, 0, 2, 1), (-1, 1, 0, -1)]):
        if mode == "constant" or min(spatial) >= 0:
            v = Variant(19)
            x = v.feed(-np.abs(random((1, 2, 5, 4))))
            padded = v.op("Pad", x, [0, 0, *spatial[:2], 0, 0, *spatial[2:]], np.float32(fill), mode=mode)
            v.out("MaxPool", padded, kernel_shape=[3, 3])
            if np.isfinite(fill):
                v.out("AveragePool", padded, kernel_shape=[2, 2], pads=[1, 0, 0, 1])
                v.out("Conv", padded, random((3, 2, 2, 2)), pads=[0, 1, 1, 0])
            yield v


@family
def convolutions_and_norms_that_share():
    for opset, group, spatial in [(15, 1, (3, 3)), (9, 4, (3, 3)), (14, 2, (5,))]:
        v = Variant(opset)
        weights = v.constant(random((4, 4 // group, *[1] * len(spatial))))
        scale, bias = v.constant(random((4,), seed=1)), v.constant(random((4,), seed=2))
        x = v.feed(random((2, 4, *spatial)))
        for seed, emit in enumerate([v.op, v.out]):
            convolved = emit("Conv", x, weights, bias, group=group)
            statistics = random((4,), seed=seed + 3), np.abs(random((4,), seed=seed + 5)) + 1
            x = v.out("Relu", emit("BatchNormalization", convolved, scale, bias, *statistics, epsilon=0.1))
        yield v


@family
def cast_chains():
    for first, values in [("float32", [0, 0.5, 1.75, 100.9, 2.0]), ("int64", [0, 256, 65537, -1, 2**32 + 2])]:
        v, x = Variant(), np.array(values, first)
        name = v.feed(x)
        for chain in [("int32", "bool"), ("uint8", "float32"), ("bool", first), ("int16", "int64"), ("int8", "bool")]:
            middle, last = (onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype)) for dtype in chain)
            v.out("Cast", v.op("Cast", name, to=middle), to=last, expect=x.astype(chain[0]).astype(chain[1]))
        yield v
    for dtype, narrow in [("float32", "float16"), ("float32", "bfloat16"), ("float64", "float32")]:
        v, x = Variant(), np.array([1 + 2**-30, 1 + 2**-12, 2049, -0.1], dtype)
        middle, last = (onnx.helper.np_dtype_to_tensor_dtype(np.dtype(each)) for each in (narrow, dtype))
        name = v.feed(x)
        lost = v.op("Sub", v.op("Cast", v.op("Cast", name, to=middle), to=last), name)
        v.out("Sign", lost, expect=np.sign(x.astype(narrow).astype(dtype) - x))
        yield v


@family
def transposed_convolutions():
    for attributes in [
        {"strides": [3, 2], "pads": [0, 1, 2, 0], "output_padding": [2, 1]},
        {"strides": [2, 2], "dilations": [2, 1], "output_padding": [0, 1], "group": 2},
        {"strides": [2, 3], "auto_pad": "SAME_UPPER"},
        {"strides": [2, 2], "auto_pad": "SAME_LOWER"},
        {"strides": [2, 2], "output_shape": [6, 8]},
    ]:
        v = Variant()
        v.out("ConvTranspose", v.feed(random((1, 2, 3, 4))), random((2, 3, 3, 3)), **attributes)
        yield v


@family
def transposes_around_products():
    for perms in [[(0, 1, 2), (0, 2, 1), (1, 0, 2)], [(2, 1, 0), (1, 2, 0), (2, 0, 1)]]:
        v = Variant()
        x, w = v.feed(random((3, 3, 3))), v.constant(random((3, 3)))
        for perm in perms:
            moved = v.op("Transpose", x, perm=perm)
            v.out("MatMul", moved, w)
            v.out("MatMul", w, v.op("Transpose", moved, perm=perm))
        yield v


@family
def defaults_that_feeds_override():
    for overridden in (True, False):
        v = Variant()

        def optional(default, other, v=v, overridden=overridden):
            return v.feed(other if overridden else default, default=default)

        x = v.feed(random((2, 3)))
        v.out("MatMul", x, v.op("Neg", optional(random((3, 4)), random((3, 4), seed=1))))
        v.out("Add", x, optional(floats(0), floats(4)))
        v.out("Reshape", x, optional(np.array([3, 2]), np.array([1, 6])))
        v.out("Gather", x, optional(np.array(0), np.array(-1)))
        yield v


@family
def integer_division():
    for dtype in ("int64", "int8", "int16", "int32", "uint8", "uint64"):
        v, signed = Variant(), dtype[0] == "i"
        a = np.array([7, -7, 9, -9, -1, 0, -128] if signed else [7, 255, 9, 128, 1, 0, 200], dtype)
        x = v.feed(a)
        for b in [[2, 2, -4, -4, 3, -5, 7], 4, -4, 1] if signed else [[2, 2, 4, 200, 3, 5, 7], 4, 1]:
            b = np.array(b, dtype)
            y = v.feed(b) if b.ndim else b
            v.out("Div", x, y, expect=(a - np.fmod(a, b)) // b)
            v.out("Mod", x, y, expect=np.mod(a, b))
            v.out("Mod", x, y, fmod=1, expect=np.fmod(a, b))
        yield v


@family
def bodies_that_capture():
    body = """step (int64 i, bool go) => (bool again, float[2] row) {
        again = Less(i, last)  f = Cast<to=1>(i)  row = Mul(outer, f) }"""
    branch = "branch () => (float[2] r) {{ r = {}(outer) }}"
    for trips, last, fed in [(4, 1, False), (1, 9, False), (3, 9, True), (5, 0, True)]:
        v = Variant()
        v.op("Neg", v.feed(floats(1, -2)), name="outer")
        v.op("Identity", last, name="last")
        v.out("Loop", v.feed(trips) if fed else trips, True, body=onnx.parser.parse_graph(body))
        then, otherwise = (onnx.parser.parse_graph(branch.format(op)) for op in ("Relu", "Abs"))
        v.out("If", v.feed(last > 1) if fed else last > 1, then_branch=then, else_branch=otherwise)
        yield v


@family
def epilogues_that_broadcast_outward():
    for left, right in [((2, 3), (3, 1)), ((1, 3), (3, 5)), ((3,), (3,))]:
        v = Variant()
        a = v.feed(random(left))
        for seed, (op, shape) in enumerate([("Add", (2, 5)), ("Mul", (4, 1, 1)), ("Sub", (1, 1, 1, 5))]):
            v.out(op, random(shape), v.op("MatMul", a, random(right, seed=seed)))
        yield v
    v = Variant()
    for shape in [(1, 3, 1, 1), (2, 1, 1, 1), (4,), (2, 1, 1, 1, 1)]:
        v.out("Add", v.op("Conv", v.feed(random((1, 2, 4, 4))), random((1, 2, 1, 1))), random(shape))
    yield v


@family
def awkward_names():
    for names in [("a b", "a_b", "a\nb"), ("int", '*/"\\', "%s%n"), ("é", "e\u0301", "??/")]:
        v = Variant()
        a, b, c = (v.feed(random((2,), seed=seed), name=name) for seed, name in enumerate(names))
        v.out("Mul", v.out("Sub", a, b, name=f"{a}:0"), c, name=f"{a}.0")
        yield v


@family
def nan_propagates():
    for dtype in ("float32", "float64", "float16"):
        v = Variant()
        a, b = np.array(list(itertools.product(SPECIALS, SPECIALS)), dtype).T.copy()
        x, y, grid = v.feed(a), v.feed(b), a.reshape(7, 7)
        v.out("Relu", x, expect=np.maximum(a, 0))
        v.out("LeakyRelu", x, alpha=0.5, expect=np.where(a < 0, a / 2, a))
        v.out("Clip", x, np.array(0, dtype), np.array(1, dtype), expect=np.clip(a, 0, 1))
        v.out("Max", x, y, expect=np.maximum(a, b))
        v.out("Min", x, y, expect=np.minimum(a, b))
        v.out("Min", np.array(np.nan, dtype), x, expect=np.full_like(a, np.nan))
        v.out("ReduceMax", v.feed(grid), [0], keepdims=0, expect=grid.max(0))
        v.out("ReduceMin", v.feed(grid.T.copy()), [1], keepdims=0, expect=grid.min(0))
        yield v


@family
def negative_indices():
    for axis, dtype in [(0, "int64"), (-1, "int32"), (1, "int32")]:
        v = Variant()
        x, indices = v.feed(random((3, 3, 3))), np.array([[[-1, 0, -3], [2, -2, 1]]], dtype)
        for i in (v.feed(indices), indices):
            v.out("Gather", x, i, axis=axis)
            v.out("GatherElements", x, i, axis=axis)
        wide = v.feed(indices.astype(np.int64))
        v.out("GatherND", x, wide)
        v.out("ScatterND", x, wide, random((1, 2)))
        v.out("ScatterElements", x, v.feed(indices), random((1, 2, 3)), axis=axis, reduction="add")
        yield v


@family
def neutral_constants_that_broadcast():
    for dtype, dims in [("float32", [3]), ("int32", ["n"]), ("float64", ["n"])]:
        v = Variant()
        x = v.feed(random((3,), dtype), dims)
        for op, value, shape in [("Add", 0, (2, 1)), ("Sub", 0, (1, 1)), ("Mul", 1, (1, 1, 1)), ("Div", 1, (2, 1))]:
            v.out(op, x, np.full(shape, value, dtype))
        v.out("Pow", x, np.ones((2, 1), dtype))
        v.out("Mul", np.zeros((2, 1), dtype), x)
        v.out("Where", np.ones((2, 1), bool), x, np.zeros((), dtype))
        yield v


@family
def zeros_in_reshape_targets():
    for opset, dims in [(18, None), (7, ["a", "b", 4])]:
        v, array = Variant(opset), random((2, 3, 4))
        x = v.feed(array, dims)
        for target in ([0, -1], [-1, 0, 2], [0, 0, 2, 2], [4, 0, 2]):
            v.out("Add", v.op("Reshape", array, target), v.op("Reshape", x, v.feed(target)))
            v.out("Reshape", v.op("Reshape", x, [3, 2, 4]), [0, -1])
        if opset >= 14:
            v.out("Reshape", v.feed(random((3, 0))), [0, 5], allowzero=1)
        yield v


@family
def fractional_scales():
    for scales, mapping in [
        ((1.3, 0.7), "half_pixel"),
        ((0.6, 2.3), "asymmetric"),
        ((0.3, 1.75), "pytorch_half_pixel"),
        ((1.7, 1.3), "half_pixel_symmetric"),
    ]:
        v = Variant(19)
        x, factors = v.feed(random((1, 1, 5, 7))), floats(1, 1, *scales)
        for rounding in ("floor", "ceil", "round_prefer_ceil"):
            v.out("Resize", x, "", factors, nearest_mode=rounding, coordinate_transformation_mode=mapping)
        for given in (factors, v.feed(factors)):
            v.out("Resize", x, "", given, mode="linear", coordinate_transformation_mode=mapping)
        yield v


@family
def shape_arithmetic_as_slice_bounds():
    for dims in (["n"], None):
        v = Variant()
        x = v.feed(random((11,)), dims)
        size = v.op("Shape", x)
        as_float = v.op("Div", v.op("Cast", size, to=onnx.TensorProto.FLOAT), floats(4))
        for end in [
            v.op("Div", size, [-4]),
            v.op("Div", v.op("Sub", [2], size), [4]),
            v.op("Mod", v.op("Neg", size), [4]),
            v.op("Mod", v.op("Neg", size), [4], fmod=1),
            v.op("Cast", v.op("Ceil", as_float), to=onnx.TensorProto.INT64),
            v.op("Where", v.op("Greater", size, [8]), [8], size),
        ]:
            v.out("Slice", x, [0], end)
        yield v


@family
def algebra_that_floats_do_not_obey():
    for dtype in ("float32", "float64", "float16"):
        v, a = Variant(), np.array([*SPECIALS, 2**-13], dtype)
        x, zero, big = v.feed(a), np.array(0, dtype), np.array(2 ** (np.finfo(dtype).nmant + 2), dtype)
        with np.errstate(all="ignore"):
            # The reciprocal shows the sign of a zero.
            v.out("Reciprocal", v.op("Add", x, zero), expect=1 / (a + zero))
            v.out("Reciprocal", v.op("Sub", zero, x), expect=1 / (zero - a))
            v.out("Reciprocal", v.op("Sub", x, -zero), expect=1 / (a - -zero))
            v.out("Reciprocal", v.op("Mul", zero, x), expect=1 / (zero * a))
            v.out("Div", x, x, expect=a / a)
            v.out("Div", zero, x, expect=zero / a)
            v.out("Equal", x, x, expect=~np.isnan(a))
            v.out("Not", v.op("Less", x, zero), expect=~(a < zero))
            v.out("Sub", v.out("Add", x, big, expect=a + big), big, expect=(a + big) - big)
        yield v


@family
def slices_backwards_and_empty():
    bounds = [(1, 4, -1), (4, 1, 1), (-1, -FAR, -1), (FAR, 0, -2), (-9, 9, 4), (-2, FAR, 1), (9, 12, 1), (-3, -3, -1)]
    for axis, fed, dims in [(1, True, None), (0, False, ["n", "m"]), (-1, False, None)]:
        v, array = Variant(), random((5, 6))
        x = v.feed(array, dims)
        for start, end, step in bounds:
            first, last, stride = (v.feed([each]) if fed else [each] for each in (start, end, step))
            piece = np.take(array, np.arange(array.shape[axis])[start:end:step], axis)
            sliced = v.out("Slice", x, first, last, [axis], stride, expect=piece)
            if not piece.size:
                v.out("Concat", sliced, x, axis=axis, expect=array)
        yield v


@family
def softmax_by_opset():
    for opset in (11, 7, 13):
        v = Variant(opset)
        x = v.feed(random((2, 3, 4)))
        for op, axis in itertools.product(["Softmax", "LogSoftmax", "Hardmax"], [None, 0, -2 if opset > 7 else 2]):
            v.out(op, x, axis=axis)
        yield v


@family
def operands_that_nearly_cancel():
    for dtype in ("int32", "float32"):
        v = Variant()
        x, k = v.feed(np.array([3, -8, 20], dtype)), np.array(5, dtype)
        for outer, inner in [("Sub", "Add"), ("Sub", "Sub"), ("Add", "Sub"), ("Div", "Mul")]:
            v.out(outer, x, v.op(inner, k, x))
            v.out(outer, v.op(inner, x, k), x)
        v.out("Mul", v.op("Div", x, k), k)
        yield v


@family
def random_draws_stay_apart():
    for op, attributes in [("RandomNormal", {"shape": [64]}), ("RandomUniformLike", {}), ("Bernoulli", {})]:
        v = Variant()
        operands = [] if attributes else [v.constant(np.full(64, 0.5, np.float32))]
        gap = v.op("ReduceL1", v.op("Sub", *(v.op(op, *operands, **attributes) for _ in range(2))))
        v.out("Greater", gap, v.feed(floats(0)), expect=[True])
        yield v


@family
def integer_products_at_the_extremes():
    for left, right in itertools.product(["int8", "uint8"], repeat=2):
        v = Variant()
        a, b = (np.resize([np.iinfo(each).max] * 6 + [np.iinfo(each).min], (5, 70)) for each in (left, right))
        x, w = v.feed(a.astype(left)), b.T.astype(right)
        v.out("MatMulInteger", x, w, expect=(a @ b.T).astype(np.int32))
        zero_points = np.array(3, left), np.array(127, right)
        v.out("MatMulInteger", x, v.feed(w), *zero_points, expect=((a - 3) @ (b.T - 127)).astype(np.int32))
        image, filters = v.feed(a.T.reshape(1, 70, 5, 1).astype(left)), b.reshape(5, 70, 1, 1).astype(right)
        v.out("ConvInteger", image, filters, expect=(b @ a.T).astype(np.int32).reshape(1, 5, 5, 1))
        yield v
