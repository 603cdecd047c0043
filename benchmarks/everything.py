"""Every benchmark in turn, on a broker of its own, and the chart for the docs. Nothing else should be running."""

import argparse
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

HERE = Path(__file__).parent
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "RAYON_NUM_THREADS"), "1")


def run(script, *arguments, **variables):
    print(f"\n## {script} {' '.join(map(str, arguments))}", flush=True)
    # Some machines pin OpenBLAS to an old processor, which would slow the peers.
    usual = {name: value for name, value in os.environ.items() if not name.startswith("OPENBLAS_")}
    subprocess.run([sys.executable, HERE / f"{script}.py", *arguments], env=usual | variables, check=True)


def chart(gains, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 3.6), layout="constrained")
    axes = figure.subplots()
    for side, (label, color) in enumerate([("one thread", "#3b7dd8"), ("two threads", "#f29b30")]):
        places = [row + 0.4 * side - 0.2 for row in range(len(gains))]
        bars = axes.barh(places, [gain[side] for gain in gains.values()], 0.38, label=label, color=color)
        axes.bar_label(bars, fmt="%.1fx", padding=2, fontsize=8)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_yticks(range(len(gains)), list(gains))
    axes.invert_yaxis()
    axes.set_xlabel("Birch.partial_fit: times as fast as the faster Rust peer")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="lower right")
    figure.savefig(path, dpi=120)


def birch(data):
    with tempfile.TemporaryDirectory() as folder:
        run("ingest_speed", "reference", "--data", data, "--save", Path(folder, "gains.json"))
        chart(json.loads(Path(folder, "gains.json").read_text()), HERE.parent / "docs" / "images" / "ingestion.png")
    run("ingest_speed", "long")


def kafka(data):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with subprocess.Popen([sys.executable, HERE.parent / "tests" / "broker.py", "--port", str(port)]) as broker:
        try:
            while broker.poll() is None and not listening(port):
                time.sleep(1)
            run("kafka_speed", "--broker", f"127.0.0.1:{port}", "--repeat", "2")
            for what in "delay", "soak":
                run("kafka_live", what, "--broker", f"127.0.0.1:{port}")
        finally:
            broker.terminate()


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


PARTS = {
    "streams": lambda data: run("streams_speed", "--streams", Path(data).parent / "streams"),
    "birch": birch,
    "shapes": lambda data: (run("ingest_speed", "shapes"), run("ingest_speed", "memory")),
    "engine": lambda data: (
        run("engine_speed", "--data", data),
        run("encoding_speed"),
        run("encoding_keys"),
        run("anomaly_speed", "--data", data),
    ),
    "history": lambda data: (
        run("history_speed", "month"),
        run("history_speed", "shuffled"),
        run("history_speed", "questions", "--streams", Path(data).parent / "streams"),
    ),
    "methods": lambda data: run("macro_speed", **ONE_THREAD),
    "files": lambda data: run("files"),
    "templates": lambda data: run("templates", "--data", data),
    "cli": lambda data: run("cli_speed"),
    "kafka": kafka,
    "server": lambda data: run("server_speed"),
    "shards": lambda data: (run("shards_speed"), run("shards_merge")),
    "incidents": lambda data: run("anomaly_incidents", "--data", data),
    "quality": lambda data: [run(f"{area}_quality", "--data", data) for area in ("macro", "encoding", "anomaly")],
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS), help=", ".join(PARTS))
    parser.add_argument("--data", required=True, help="the folder of public data sets")
    given = parser.parse_args()
    for part in given.parts:
        PARTS[part](given.data)
