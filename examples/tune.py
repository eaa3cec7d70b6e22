"""Tunes a model, and compiles it with the result: tune.py MODEL.onnx [SECONDS]

Copy this file and change the arguments. Running it again goes on from the records that it has.
"""

import sys
from pathlib import Path

import tenon

model = Path(sys.argv[1])
budget = float(sys.argv[2]) if len(sys.argv) > 2 else 120
records = Path(f"{model.stem}.jsonl")

tuning = tenon.tune(
    model,
    records,
    budget,
    threads=1,  # as many as the model will run on
    sizes=None,  # for dynamic dims, such as [{"sequence_length": 16}, {"sequence_length": 128}]
    device=None,  # such as "ssh://pi@raspberrypi.local"
    ray=None,  # or a cluster, such as "auto"
    progress=lambda stage: print(f"{stage.name}: {stage.detail}") if stage.seconds is not None else None,
)
for before, after in zip(tuning.before, tuning.after):
    print(f"{1e3 * before:.3f} ms before, {1e3 * after:.3f} ms after {tuning.trials} trials")
tuning.plot(f"{model.stem}.png")

tenon.compile(model, tuning.target, tuning=records).save(f"{model.stem}.tenon")
