"""Plots the speed-ups in a results file: python -m benchmarks.plot RESULTS.csv PICTURE.png [SUITE ...]"""

import argparse
from pathlib import Path
from statistics import geometric_mean

from matplotlib.figure import Figure

from benchmarks import results

_COLOURS = {"textbook": "#b8c4d0", results.BEST: "#1f6fb2"}


def plot(rows: list[results.Row]) -> Figure:
    ratios = {key: cases for key, cases in results.speed_ups(rows).items() if key[1] in _COLOURS}
    suites = list(dict.fromkeys(suite for suite, _ in ratios))
    figure = Figure((7.5, 1.2 + 0.42 * len(suites)), layout="constrained")
    axes = figure.subplots()
    for offset, (baseline, colour) in zip((-0.2, 0.2), _COLOURS.items(), strict=True):
        means = {
            suites.index(suite) + offset: geometric_mean(cases.values())
            for (suite, name), cases in ratios.items()
            if name == baseline
        }
        axes.bar_label(
            axes.barh(list(means), list(means.values()), 0.38, color=colour, label=f"over {baseline}"),
            fmt="%.1f×",
            padding=3,
        )
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_yticks(range(len(suites)), suites)
    axes.invert_yaxis()
    axes.margins(x=0.08)
    axes.set(xlabel="speed-up (geometric mean)", title=rows[0]["hardware"])
    axes.legend(loc="lower right")
    return figure


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("picture", type=Path)
    parser.add_argument("suites", nargs="*", help="default: all")
    flags = parser.parse_args()
    chosen = [row for row in results.read(flags.results) if not flags.suites or row["suite"] in flags.suites]
    if not chosen:
        parser.error(f"{flags.results} has no such results")
    plot(chosen).savefig(flags.picture, dpi=100)
