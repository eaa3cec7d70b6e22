import numpy as np
import onnx.parser
import pytest

import tenon


def compiled(body, name="N"):
    graph = f"g (float[N, 2] a, float[N, 2] b) => (float[?, ?] y, float[?, ?] z) {{ z = Relu(b)  {body} }}"
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : 18]> {graph}')
    for info in model.graph.input:
        info.type.tensor_type.shape.dim[0].dim_param = name
    return tenon.compile(model)


@pytest.mark.parametrize("name", ["N", "batch size"])
def test_dims_keep_the_models_name_and_may_still_differ(name):
    module = compiled("s = Softmax<axis=0>(z)  t = Softmax<axis=1>(s)  u = ReduceSum(t)  y = Add(a, u)", name)
    assert {info.shape for info in module.inputs + module.outputs} == {(name, 2)}
    assert "#" not in module.arena_formula
    a, b = np.ones((1, 2), np.float32), np.ones((3, 2), np.float32)
    assert [array.shape for array in module.run({"a": a, "b": b}).values()] == [(1, 2), (3, 2)]
    for feeds in ({"a": a, "b": b.T}, {"a": a}):
        with pytest.raises(tenon.InputError, match=rf"\[{name}, 2\]") as caught:
            module.run(feeds)
        assert "#" not in str(caught.value)


def test_dims_are_numbered_where_a_shape_tells_them_apart():
    module = compiled("y = Concat<axis=0>(a, b)")
    assert [info.shape[0] for info in module.inputs + module.outputs] == ["N", "N#1", "N + N#1", "N#1"]
