"""Draws the speed-ups in a report of `compare.py --json`: plot.py REPORT.json OUT.png"""

import json
import sys
from pathlib import Path

import matplotlib.pyplot as plt


def plot(report: Path, out: Path) -> None:
    results = json.loads(report.read_text())
    rows = sorted(results["rows"], key=lambda row: row["speedup"])
    figure, axes = plt.subplots(figsize=(7, 0.33 * len(rows) + 1), layout="constrained")
    bars = axes.barh([f"{row['model']} {row['case']}" for row in rows], [row["speedup"] for row in rows], 0.65)
    axes.bar_label(bars, fmt="%.2f", padding=3)
    axes.axvline(1, color="black", linewidth=1)
    axes.set_xlabel("Speed-up over the fastest of ONNX Runtime, OpenVINO and MNN")
    axes.set_title(f"{results['cpu']}, {results['threads']} thread(s), fp32, untuned", loc="left", fontsize=10)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(out, dpi=110)


if __name__ == "__main__":
    plot(*map(Path, sys.argv[1:]))
