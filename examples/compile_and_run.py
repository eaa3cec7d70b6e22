"""Compiles a small model once, saves it, and runs the saved file at several batch sizes."""

import tempfile
from pathlib import Path

import numpy as np
import onnx.parser

import tenon

MODEL = """
<ir_version: 8, opset_import: ["" : 17]>
classifier (float[batch, 3] x) => (float[batch, 2] probabilities)
<float[3, 2] weight = {1, -1, 0.5, 2, -1, 0}, float[2] bias = {0, 0.5}>
{
    logits = Gemm(x, weight, bias)
    probabilities = Softmax(logits)
}
"""


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "classifier.tenon")
        tenon.compile(onnx.parser.parse_model(MODEL)).save(path)

        # From here on, neither TVM nor ONNX is needed.
        module = tenon.load(path)
        print(module)
        with tenon.Session(module, threads=1) as session:
            for batch in (1, 3):
                x = np.eye(batch, 3, dtype=np.float32)
                print(session.run({"x": x})["probabilities"].round(3))


if __name__ == "__main__":
    main()
