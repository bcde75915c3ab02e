"""The table and the JSON. `python -m bench.report FILE` prints the table of an earlier run."""

import argparse
import json
import statistics
from pathlib import Path
from typing import Any

FORMAT = 1
CORE_GROUPS = ("large", "small", "odd", "grouped", "fused", "attention")
ERROR_WIDTH = 240

# A record has "name", "family", "group" and "flops"; "ours" by pins and "peers" by name, which hold results; and
# perhaps "copy", the result of a plain copy of as many bytes.
Record = dict[str, Any]


def load(path: Path) -> dict[str, Any]:
    document = json.loads(path.read_text())
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise ValueError(f"{path} does not hold benchmark results of format {FORMAT}")
    return document


def save(path: Path, document: dict[str, Any]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{path.name}.partial")
    partial.write_text(json.dumps({"format": FORMAT, **document}, indent=1) + "\n")
    partial.replace(path)


def ranked(results: dict[str, dict[str, Any]]) -> list[tuple[float, str]]:
    return sorted((result["us"], name) for name, result in results.items() if "us" in result)


def speedup(record: Record, swept: bool = False) -> float | None:
    """The fastest peer's time over ours: that of the compiler's own schedule, or the best of the sweep."""
    ours = [us for us, pins in ranked(record["ours"]) if swept or not pins]
    peers = ranked(record["peers"])
    return peers[0][0] / ours[0] if ours and peers else None


def number(us: float) -> str:
    return f"{us:.2f}" if us < 100 else f"{us:.1f}"


class Table:
    """Prints a line for each row, as it comes. Pins are numbered where they first appear."""

    def __init__(self, schedules: bool, earlier: list[Record]) -> None:
        self.schedules = schedules
        self.earlier = {record["name"]: ranked(record["peers"])[:1] for record in earlier}
        self.labels = {"": "tilec"}
        self.errors: dict[str, str] = {}
        print(
            f"{'row':<37}{'tilec us':>9}{'ratio':>7}{'rate':>11}  peers, fastest first | pinned schedules", flush=True
        )

    def add(self, record: Record) -> None:
        for pins in record["ours"]:
            if pins not in self.labels:
                self.labels[pins] = f"#{len(self.labels)}"
                print(f"  {self.labels[pins]} = {pins}")
        print(self.line(record))
        for pins, result in record["ours"].items():
            if "schedule" in result and self.schedules and not pins:
                print(f"    {result['schedule']}")
            self.explain(record["name"], self.labels[pins], result)
        for name, result in record["peers"].items():
            self.explain(record["name"], name, result)
        print(end="", flush=True)

    def line(self, record: Record) -> str:
        us, ratio = record["ours"].get("", {}).get("us"), speedup(record)
        rate = ""
        if (
            us and record["flops"] > 250 * record["bytes"]
        ):  # about where an H100's limit turns from memory to arithmetic
            rate = f"{record['flops'] / us / 1e6:.0f} TF/s"
        elif us and record["bytes"]:
            rate = f"{record['bytes'] / us / 1e6:.2f} TB/s"
        notes = [f"{name} {number(time)}" for time, name in ranked(record["peers"])]
        if us and "us" in record.get("copy", {}):
            notes.append(f"({record['copy']['us'] / us:.0%} of copy)")
        for time, name in self.earlier.get(record["name"], []):
            notes.append(f"(earlier {name} {number(time)}{f': {time / us:.2f}' if us else ''})")
        best = [pins for _, pins in ranked(record["ours"])[:1]]
        pinned = [
            f"{self.labels[pins]} {number(result['us']) if 'us' in result else 'failed'}{'*' * (pins in best)}"
            for pins, result in record["ours"].items()
            if pins
        ]
        head = f"{record['name']:<37}{number(us) if us else '-':>9}{f'{ratio:.3f}' if ratio else '-':>7}{rate:>11}"
        return "  ".join([head, *notes, *["|"] * bool(pinned), *pinned]).rstrip()

    def explain(self, row: str, label: str, result: dict[str, Any]) -> None:
        if "error" in result:
            text = " ".join(result["error"].split())[:ERROR_WIDTH]
            first = self.errors.setdefault(text, f"{label} on {row}")
            print(f"    {label} failed: {text if first == f'{label} on {row}' or len(text) < 60 else f'as {first}'}")


def summary_line(title: str, records: list[Record]) -> str:
    ratios = [ratio for record in records if (ratio := speedup(record))]
    text = f"{title:<14}{len(ratios):>3} of {len(records):<3}"
    if ratios:
        text += f" mean {statistics.geometric_mean(ratios):.3f}  worst {min(ratios):.3f}"
    swept = [ratio for record in records if (ratio := speedup(record, swept=True))]
    if swept and any(pins for record in records for pins in record["ours"]):
        text += f"  best pins {statistics.geometric_mean(swept):.3f} over {len(swept)}"
    return text


def print_summary(records: list[Record]) -> None:
    if not any(speedup(record, swept=True) for record in records):
        return
    print("\nThe fastest peer's time over ours: rows that have both, their geometric mean and the worst")
    sets: dict[str, list[Record]] = {}
    for key in ("family", "group"):
        for record in records:
            if record not in sets.setdefault(record[key], []):
                sets[record[key]].append(record)
    sets["core"] = [record for record in records if record["group"] in CORE_GROUPS]
    families = {record["family"] for record in records} - {record["group"] for record in records}
    for title, members in sets.items():
        if len(members) > (title in families):
            print(summary_line(title, members), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.report", description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--schedules", action="store_true", help="show the schedule that the compiler chose")
    options = parser.parse_args()
    try:
        records = load(options.file)["rows"]
    except (OSError, ValueError) as error:
        parser.error(str(error))
    table = Table(options.schedules, [])
    for record in records:
        table.add(record)
    print_summary(records)


if __name__ == "__main__":
    main()
