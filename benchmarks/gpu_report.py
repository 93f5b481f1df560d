"""Checks values, then times each operator and the PRVS step in bfloat16, within nine minutes and with no network.

Each part is a process of its own that writes as it goes, since one faulting kernel spoils a whole CUDA
context. With no GPU it runs the same parts on the CPU at small sizes.
"""

import argparse
import subprocess
import sys
import time
from pathlib import Path

import torch

from benchmarks import results

_SECONDS = 520
# Each part's share of the time. What one leaves over goes to those after it.
_SHARES = {"check": 2, "convolution": 4, "deconvolution": 2, "attention": 1, "gram": 1, "prvs-step": 5}


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu_report", description=__doc__)
    parser.add_argument(
        "--out", type=Path, required=True, help="a folder for results.csv, summary.txt and each part's log"
    )
    out = parser.parse_args().out.resolve()
    table, deadline, lines = out / "results.csv", time.monotonic() + _SECONDS, []
    if table.exists():
        parser.error(f"{table} exists. Choose another --out.")
    out.mkdir(parents=True, exist_ok=True)
    settings = ["--csv", str(table), *(["--dtype", "bfloat16"] if torch.cuda.is_available() else ["--quick"])]
    parts = {
        name: ["lsic_prvs_ops", "check"] if name == "check" else ["benchmarks", name, *settings] for name in _SHARES
    }
    shares = dict(_SHARES)
    if torch.cuda.is_available():  # Compiling the whole step may use up the time, so the rest of it is measured first.
        parts |= {"prvs-step": [*parts["prvs-step"], "--no-compile"], "prvs-step-compiled": parts["prvs-step"]}
        shares |= {"prvs-step": 3, "prvs-step-compiled": 3}

    for name, arguments in parts.items():
        allowed = (deadline - time.monotonic()) * shares[name] / sum(shares.values())
        del shares[name]
        with (out / f"{name}.log").open("w") as log:
            try:
                code = subprocess.run(
                    [sys.executable, "-m", *arguments], stdout=log, stderr=log, cwd=Path(__file__).parents[1],
                    timeout=allowed if torch.cuda.is_available() else None, check=False,
                ).returncode  # fmt: skip
                lines.append(f"{name}: " + ("passed" if code == 0 else f"FAILED, see {name}.log"))
            except subprocess.TimeoutExpired:
                lines.append(f"{name}: ran out of time, and its finished cases are kept")
        print(lines[-1], flush=True)
        (out / "summary.txt").write_text(
            "\n".join([*lines, "", results.summary(results.read(table)) if table.exists() else ""]) + "\n"
        )
    print((out / "summary.txt").read_text())
    return int(any("FAILED" in line for line in lines))


if __name__ == "__main__":
    raise SystemExit(main())
