"""Log templates beside Drain3: grouping accuracy on the Loghub samples, and lines a second on one thread.

python benchmarks/templates.py --data ../shared/data [--lines 1000000]
"""

import argparse
import re
import time
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from common import print_header, print_row
from drain3 import TemplateMiner
from drain3.masking import MaskingInstruction
from drain3.template_miner_config import TemplateMinerConfig

from birchstream.encoding.templates import Templates

MASKS = {
    "IP": r"\b\d{1,3}(\.\d{1,3}){3}\b",
    "HEX": r"\b0x[0-9a-fA-F]+\b",
    "NUM": r"(?<![A-Za-z0-9])[-+]?\d+(?![A-Za-z0-9])",
}
BATCH = 10_000


def drain3(lines):
    config = TemplateMinerConfig()
    config.masking_instructions = [MaskingInstruction(pattern, name) for name, pattern in MASKS.items()]
    miner = TemplateMiner(config=config)
    return [miner.add_log_message(line)["cluster_id"] for line in lines]


def ours(lines):
    templates, times = Templates(), np.arange(len(lines))
    ids = [templates.learn(lines[at : at + BATCH], times[at : at + BATCH]) for at in range(0, len(lines), BATCH)]
    return templates.resolve(np.concatenate(ids))


def grouping_accuracy(found, truth):
    """The share of lines whose group is exactly their true group."""
    found_sizes, true_sizes, both = Counter(found), Counter(truth), Counter(zip(found, truth, strict=True))
    return sum(size for (a, b), size in both.items() if size == found_sizes[a] == true_sizes[b]) / len(truth)


def varied(lines, count):
    """`count` lines drawn from these, with new digits in each number of two digits or more."""
    random = np.random.default_rng(0)
    marked = pa.array([re.sub(r"\d{2,}", lambda number: "\0" * len(number[0]), line) for line in lines])
    _, offsets, data = marked.take(random.integers(len(lines), size=count)).buffers()
    text = np.frombuffer(data, np.uint8).copy()
    text[text == 0] = random.integers(ord("0"), ord("9") + 1, np.count_nonzero(text == 0), np.uint8)
    return pa.Array.from_buffers(pa.string(), count, [None, offsets, pa.py_buffer(text)])


def rate(mine, lines):
    started = time.process_time()
    mine(lines)
    return len(lines) / (time.process_time() - started)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--lines", type=int, default=1_000_000)
    arguments = parser.parse_args()
    samples = {path.stem: pq.read_table(path) for path in sorted(arguments.data.glob("loghub_*.parquet"))}

    print_header("Grouping accuracy", "birchstream", "Drain3")
    scores = []
    for name, table in samples.items():
        groups = ours(table["message"]), drain3(table["message"].to_pylist())
        scores.append([grouping_accuracy(found, table["label"].to_pylist()) for found in groups])
        print_row(name, *(f"{score:.3f}" for score in scores[-1]))
    print_row("mean", *(f"{score:.3f}" for score in np.mean(scores, axis=0)))

    logs = varied([line for table in samples.values() for line in table["message"].to_pylist()], arguments.lines)
    prose = pq.read_table(arguments.data / "text_banking77.parquet", columns=["text"])["text"]
    print_header("Lines a second", "birchstream", "Drain3", "Ratio")
    for name, lines in ((f"{len(logs):,} lines of all the samples", logs), ("prose, which has no templates", prose)):
        fast, slow = rate(ours, lines), rate(drain3, lines.to_pylist())
        print_row(name, f"{fast:,.0f}", f"{slow:,.0f}", f"{fast / slow:.1f}x")


if __name__ == "__main__":
    main()
