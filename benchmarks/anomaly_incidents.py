"""Which known incidents the engine finds in real streams, how soon, and what each rule is worth.

python benchmarks/anomaly_incidents.py --data ../shared/data [scores] [ablation]

The streams and their scorer are in the folder `streams` beside the data.
"""

import argparse
import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from common import print_header, print_row

from birchstream.anomaly import Monitor

METRICS = ("apps", "machines", "nab")
ABLATIONS = {
    "nothing": {},
    "daily and weekly cycles": {"cycles": 0.0},
    "keeping signals out of the past": {"unlearned": 0.0},
    "the margin over past peaks": {"margin": 1e-9},
    "pooling peaks over a key's values": {"pooled": 0.0},
    "weighing rates by burstiness": {"dispersion": 0.0},
    "wariness after a signal": {"wariness": 0.0},
    "the noise floor": {"noise": 0.0},
    "the running mean in a state": {"trend": 0.0},
    "waiting for quiet before closing": {"quiet": 2.0, "patience": 2.0},
    "joining signals": {"joining": 0.0},
    "habits": {"habits": 0.0},
}


def tallies(folder, score):
    """For each family, each stream's counts and its alerts' delays in minutes."""
    families = {}
    for name, facts in json.loads((folder / "incidents.json").read_text()).items():
        counts, alerts, _ = score.tally(pd.read_parquet(folder / f"{name}.parquet"), facts, score.watch)
        spans = [each | {edge: pd.Timestamp(each[edge]) for edge in ("start", "end")} for each in facts["incidents"]]
        firsts = [(each, next((alert for alert in alerts if score.finds(alert, each)), None)) for each in spans]
        delays = [(alert.time - each["start"]).total_seconds() / 60 for each, alert in firsts if alert]
        families.setdefault(name.split("/")[0], {})[name] = counts, delays
    return families


def figure(score, family, streams):
    figures = score.figures(family, [counts for counts, _ in streams])
    if family == "planted":
        return f"{figures['found']} found, {figures['excess']} excess"
    return f"{figures['nab']:.1f}" if family == "nab" else f"{figures['f1']:.2f}"


def scores(folder, score):
    print_header("Streams", "Found", "Alerts", "Score", "Row score's AP", "Right first reason", "Median delay, minutes")
    for family, streams in tallies(folder, score).items():
        every = list(streams.values())
        parts = {family: every}
        if family in METRICS:
            parts |= {f"{family}, tuned half": every[::2], f"{family}, other half": every[1::2]}
        if family == "planted":
            parts |= {name: [stream] for name, stream in streams.items()}
        for name, some in parts.items():
            figures = score.figures(family, [counts for counts, _ in some])
            found, delay = f"{figures['found']} of {figures['incidents']}", np.median([d for _, ds in some for d in ds])
            more = (f"{figures[key]:.2f}" if key in figures else "" for key in ("ap", "blame"))
            print_row(name, found, figures["alerts"], figure(score, family, some), *more, f"{delay:.3g}")


def ablation(folder, score):
    usual = Monitor.rules
    for number, (name, changes) in enumerate(ABLATIONS.items()):
        Monitor.rules = usual._replace(**changes)
        families = tallies(folder, score)
        if not number:
            print_header("Without", *families)
        print_row(name, *(figure(score, family, streams.values()) for family, streams in families.items()))
    Monitor.rules = usual


if __name__ == "__main__":
    parts = {part.__name__: part for part in (scores, ablation)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--data", type=Path, required=True)
    arguments = parser.parse_args()
    streams = arguments.data.parent / "streams"
    sys.path.insert(0, str(streams))
    import score

    score.PIECES = 4  # Batches change no result, and few are quicker.
    for part in arguments.parts:
        parts[part](streams, score)
