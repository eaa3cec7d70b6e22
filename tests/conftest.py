import os
import sys

# ONNX Runtime and OpenVINO send telemetry unless they are told not to before their first import.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
sys.modules["openvino.tools.ovc"] = None
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

pytest_plugins = ["support.browser"]
