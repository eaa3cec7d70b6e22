import json
from pathlib import Path


def test_a_table_and_a_trace(command, module):
    result = command("profile", module, "--runs", 2, "--threads", 1, "--trace", "trace.json")
    assert result.status == 0
    assert all(text in result.out for text in ("GFLOP/s", "100.0%", "made up", "peak"))
    assert json.loads(Path("trace.json").read_text())["traceEvents"][-1]["ph"] == "X"


def test_json_at_a_chosen_shape(command, module):
    [kernel] = json.loads(command("profile", module, "--runs", 1, "--shape", "x=10,3", "--json").out)["kernels"]
    assert (kernel["calls"], kernel["flops"], kernel["bytes"]) == (1, 2 * 30, 4 * (30 + 3 + 30))


def test_ablation_needs_a_model(command, model, module):
    assert "without fusion" in command("profile", model, "--runs", 1, "--ablate").out
    refused = command("profile", module, "--ablate")
    assert refused.status != 0
    assert "already compiled" in refused.err
