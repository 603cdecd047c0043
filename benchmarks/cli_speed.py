"""How long commands take to start, how long the first run compiles, and what the command line adds to a run."""

import argparse
import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from common import as_table, best_of, blobs, print_header, print_row

LIBRARIES = "import numpy, numba, pyarrow.compute, pyarrow.parquet, pydantic.main, rich.console, typer"


def python(*arguments, **environment):
    subprocess.run([sys.executable, *arguments], check=True, capture_output=True, env=os.environ | environment)


def command(line, **environment):
    python("-m", "birchstream", *line.split(), **environment)


def afresh(task, *arguments, **environment):
    shutil.rmtree("new", ignore_errors=True)
    task(*arguments, **environment)


def write(path, rows):
    pq.write_table(as_table(blobs(rows, 16), np.linspace(0, 86_400e6, rows)), path, use_dictionary=False)


def compare(title, repeats, **tasks):
    """The first task is the yardstick."""
    used = dict.fromkeys(tasks, np.inf)

    def metered(name):
        before = sum(os.times()[2:4])
        tasks[name]()
        used[name] = min(used[name], sum(os.times()[2:4]) - before)

    seconds, first = best_of(repeats, **{name: partial(metered, name) for name in tasks})[0], next(iter(tasks))
    print_header(title, "Seconds", "Ratio", "Processor seconds", "Ratio")
    for name in tasks:
        print_row(
            name, *(f"{value:.2f}" for each in (seconds, used) for value in (each[name], each[name] / each[first]))
        )


def starts():
    lines: tuple[str, ...] = "--help", "status s", "query s", "query s --start -1h"
    lines += "anomalies demo", "anomalies demo --id 0 --rows", "templates demo", "series demo --where host=web-1"
    lines += "query demo --where host=web-1", "diff demo --before -2d/-1d --after -1d/", "mute demo"
    command("demo --store demo")
    tasks = {f"`{line}`": partial(command, line) for line in lines}
    compare("Warm start", 4, **{"importing the libraries": partial(python, "-c", LIBRARIES)} | tasks)


def first_run():
    def cold():
        with tempfile.TemporaryDirectory() as cache:
            afresh(command, "run small.parquet --store new", NUMBA_CACHE_DIR=cache)

    tasks = {
        "importing numba and pyarrow": partial(python, "-c", "import numba, pyarrow"),
        "`run`, nothing compiled": cold,
    }
    compare("First run", 1, **tasks)


def runs():
    write("long.parquet", 2_000_000)
    script = "import birchstream\nwith birchstream.Engine('new') as engine: engine.run('long.parquet')"
    lines = "run long.parquet --store new", "run long.parquet --store new --labelled new/out.parquet"
    tasks = {f"`{line}`": partial(afresh, command, line) for line in (*lines, "label s long.parquet -o out.parquet")}
    compare(
        "2 million rows, start included",
        2,
        **{"`Engine.run` in a script": partial(afresh, python, "-c", script)} | tasks,
    )


def main():
    parts = {"starts": starts, "first": first_run, "runs": runs}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts)
    only = parser.parse_args().only
    # An installed package has its bytecode.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        os.environ.setdefault("PYTHONPYCACHEPREFIX", str(Path(folder, "bytecode")))
        write("small.parquet", 100_000)
        command("run small.parquet --store s")
        command("query s --start -1h")
        for name, part in parts.items():
            if only in (None, name):
                part()


if __name__ == "__main__":
    main()
