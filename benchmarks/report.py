"""Write a run's tables into docs/performance.md and draw its chart: ``python -m benchmarks.report [FILE]``."""

import argparse
import json
import re
from pathlib import Path

import matplotlib.pyplot as plt

from benchmarks.harness import OURS, RESULTS

DOCS = Path(__file__).parents[1] / "docs"
# The lettered workloads, J against its faster peer too, and one order of each fused function.
CHARTED = re.compile(r"[A-L]: |Gaussian fit.*float32|(cholesky|slogdet|inv)\b.* × 16\b")
JOBS = {"ridge": "ridge, ", "search": "20 penalties, ", "sources": "sparse ridge, "}


def fastest_peer(record: dict) -> tuple[str, dict] | None:
    finished = [(name, result) for name, result in record["results"].items() if name != OURS and "ms" in result]
    return min(finished, key=lambda peer: peer[1]["ms"], default=None)


def speed_up(record: dict) -> float | None:
    peer, ours = fastest_peer(record), record["results"][OURS]
    return peer[1]["ms"] / ours["ms"] if peer and "ms" in ours else None


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def timing(result: dict) -> str:
    if "failure" in result:
        return f"fails: {result['failure'].partition(':')[0]}"
    error = "" if result["error"] is None else f" ({result['error']:.0e})".replace("e-0", "e-")
    return figure(result["ms"]) + "†" * (result["warm_runs"] == 0) + error


def floor(record: dict, ceilings: dict) -> str:
    """One read of the input, or half of a float64 matrix product, whichever takes longer."""
    if not (record["gpu"] and "gram_flops" in (notes := record["notes"])):
        return ""
    seconds = notes["input_bytes"] / ceilings["bytes_per_second"], notes["gram_flops"] / ceilings["float64_flops"]
    return figure(1e3 * max(seconds))


def row(record: dict, ceilings: dict) -> dict[str, str]:
    ours, gain, target = record["results"][OURS], speed_up(record), record["target"]
    peers = [(name, result) for name, result in record["results"].items() if name != OURS]
    missed = gain is not None and target is not None and gain < target
    return {
        "Workload": record["case"],
        "Ours, ms (error)": timing(ours),
        "Floor, ms": floor(record, ceilings),
        "Extra MB": figure(ours["peak_bytes"] / 1e6) if ours.get("peak_bytes") is not None else "",
        "Peers, ms (error)": "<br>".join(f"{name} {timing(result)}" for name, result in peers),
        "Speed-up": "" if gain is None else figure(gain),
        "Target": "" if target is None else figure(target) + ", **missed**" * missed,
    }


def table(rows: list[dict[str, str]]) -> str:
    if not rows:
        return "This suite was not part of the run above."
    columns = [column for column in rows[0] if any(row[column] for row in rows)]
    lines = [columns, ["---"] * len(columns), *([row[column] for column in columns] for row in rows)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def describe(machine: dict) -> str:
    versions = ", ".join(f"{name} {version}" for name, version in machine["versions"].items())
    text = f"Measured on {machine['date']} with {machine['cores']} CPU cores ({machine['cpu']})"
    if ceilings := machine["ceilings"]:
        text += f" and one {machine['gpu']}, which copies {ceilings['bytes_per_second'] / 1e12:.2f} TB/s"
        text += f" and multiplies float64 matrices at {ceilings['float64_flops'] / 1e12:.1f} TFLOP/s"
    return f"{text}. Versions: {versions}."


def label(record: dict) -> str:
    job = record["case"].replace(": ", ": " + JOBS.get(record["suite"], ""), 1)
    return f"{job}\nagainst {fastest_peer(record)[0]}"


def draw(records: list[dict], title: str) -> None:
    shown = [record for record in records if record["gpu"] and CHARTED.match(record["case"]) and speed_up(record)]
    chart, axes = plt.subplots(figsize=(10, 1 + 0.42 * len(shown)), layout="constrained")
    gains = [speed_up(record) for record in shown]
    bars = axes.barh(list(map(label, shown)), [gain - 1 for gain in gains], left=1, height=0.6, color="#2a6f97")
    axes.bar_label(bars, [f"{figure(gain)}×" for gain in gains], padding=4)
    axes.set(xscale="log", xlim=(min(*gains, 1.0), 2.5 * max(gains)), title=title)
    axes.set_xlabel("Times as fast as the peer")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.tick_params(axis="y", labelsize=8)
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    chart.savefig(DOCS / "speed.png", dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", nargs="?", type=Path, default=RESULTS)
    run = json.loads(parser.parse_args().file.read_text("utf-8"))
    machine, records = run["machine"], run["records"]

    def section(match: re.Match) -> str:
        rows = [row(record, machine["ceilings"]) for record in records if record["suite"] == match[1]]
        body = describe(machine) if match[1] == "machine" else table(rows)
        return f"<!-- report: {match[1]} -->\n{body}\n\n<!-- end -->"

    page = DOCS / "performance.md"
    text = re.sub(r"<!-- report: (\w+) -->.*?<!-- end -->", section, page.read_text("utf-8"), flags=re.S)
    page.write_text(text, "utf-8")
    if machine["gpu"]:
        draw(records, machine["gpu"])


if __name__ == "__main__":
    main()
