"""`python -m bench.plot RESULTS.json -o PLOT.svg`: each row's speed relative to its fastest peer."""

import argparse
from pathlib import Path

from matplotlib.figure import Figure

from . import report

AHEAD, BEHIND = "#2a6fb0", "#c8602a"


def draw(document: dict) -> Figure:
    rows = [(record, ratio) for record in document["rows"] if (ratio := report.speedup(record))]
    if not rows:
        raise ValueError("no row has both a time of ours and a peer's")
    figure = Figure(figsize=(9, 1.2 + 0.2 * len(rows)), layout="constrained")
    axes = figure.subplots()
    ratios = [ratio for _, ratio in rows]
    colors = [AHEAD if ratio >= 1 else BEHIND for ratio in ratios]
    bars = axes.barh([record["name"] for record, _ in rows], [ratio - 1 for ratio in ratios], left=1, color=colors)
    labels = [f"{ratio:.2f} {report.ranked(record['peers'])[0][1]}" for record, ratio in rows]
    axes.bar_label(bars, labels, padding=3, fontsize=7)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.use_sticky_edges = False
    axes.margins(x=0.2, y=0.3 / len(rows))
    axes.invert_yaxis()
    axes.tick_params(labelsize=8)
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_xlabel("Fastest peer's time over tilec's (above 1, tilec is faster)")
    axes.set_title(document["device"])
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.plot", description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("-o", "--output", type=Path, required=True)
    options = parser.parse_args()
    try:
        draw(report.load(options.file)).savefig(options.output)
    except (OSError, ValueError) as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
