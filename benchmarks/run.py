"""Every benchmark, each in a process of its own and beside its plain baseline. Prints Markdown tables.

python benchmarks/run.py                 # all
python benchmarks/run.py train predict   # some
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import features

HERE = Path(__file__).parent
SPEEDS = {  # What is measured, and the baseline that it stands beside.
    "train": "plain-train",
    "terl": "plain-train",
    "predict": "plain-predict",
    "predict-default": "plain-predict",
    "live": "plain-live",
}
MEMORY = ("tcn-memory", "live-memory")


@dataclass(frozen=True)
class Measured:
    seconds: float
    megabytes: float
    output: str

    @property
    def result(self):
        return json.loads(self.output.splitlines()[-1])


def measure(*arguments, cache=None):
    """Run Python with these arguments, for its wall time and peak memory."""
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as messages:
        started = time.perf_counter()
        environment = os.environ | ({"TERCET_CACHE": str(cache)} if cache else {})
        process = subprocess.Popen(
            [sys.executable, *map(str, arguments)], stdout=output, stderr=messages, env=environment
        )
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        output.seek(0), messages.seek(0)
        if status:
            sys.exit(f"{arguments} failed:\n{messages.read()}")
        return Measured(seconds, usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3), output.read())


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def heading(*cells):
    print()
    row(*cells)
    row("---", *["---:"] * (len(cells) - 1))


def speeds(names, work, options):
    heading("Benchmark", "Frames/s", "× baseline", "Start-up (s)", "Warm-up, compiling (s)", "Peak MB", "Notes")
    rates = {}
    for name in dict.fromkeys(each for ours in names for each in (SPEEDS[ours], ours)):
        measured = measure(HERE / "speed.py", name, work, *options)
        result = measured.result
        rates[name] = result["rate"]
        ratio = f"{rates[name] / rates[SPEEDS[name]]:.2f}" if name in SPEEDS else ""
        times = (f"{result[key]:.1f}" for key in ("rate", "start", "warm"))
        row(name, next(times), ratio, *times, f"{measured.megabytes:.0f}", result["notes"])


def scaling(names, work):
    heading("Feature", "Usual size", "Plain (s)", "API (s)", "×10", "Command (s)", "×10", "Peak MB", "×10")
    for name in names:
        script, cells = HERE / "features.py", []
        for scale, arguments in zip((1, 10), measure(script, "prepare", name, work, 1, 10).result, strict=True):
            caches = [features.Inputs(work, scale).out() if features.FEATURES[name].cold else None for _ in range(2)]
            api = measure(script, "api", name, work, scale, cache=caches[0])
            command = measure("-m", "tercet", *arguments, cache=caches[1]) if arguments else None
            whole = f"{command.seconds:.1f}" if command else "–"
            cells.append([f"{api.result:.2f}", whole, f"{(command or api).megabytes:.0f}"])
        plain = f"{measure(script, 'plain', name, work, 1).result:.2f}" if features.FEATURES[name].plain else "–"
        row(name, features.FEATURES[name].size, plain, *(cell for pair in zip(*cells, strict=True) for cell in pair))


def main():
    everything = [*SPEEDS, *MEMORY, "help", *features.FEATURES]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", help=f"any of: {', '.join(everything)}")
    parser.add_argument("--work", type=Path, help="keep the inputs and compiled code in this folder")
    arguments, options = parser.parse_known_args()  # The rest, such as --backbone=NAME, goes to speed.py.
    names = arguments.names or everything
    if unknown := set(names) - set(everything):
        parser.error(f"unknown benchmarks: {', '.join(unknown)}")
    with tempfile.TemporaryDirectory() as temporary:
        work = arguments.work or Path(temporary)
        os.environ["TERCET_CACHE"] = str(work / "cache")
        if chosen := [name for name in names if name in SPEEDS]:
            speeds(chosen, work, options)
        for name in filter(MEMORY.__contains__, names):
            measured = measure(HERE / "speed.py", name, work)
            print(f"\n{name}: {measured.result['notes']}; peak {measured.megabytes:.0f} MB", flush=True)
        if "help" in names:
            print(f"\n--help: {min(measure('-m', 'tercet', '--help').seconds for _ in range(5)):.2f} s", flush=True)
        if chosen := [name for name in names if name in features.FEATURES]:
            scaling(chosen, work)


if __name__ == "__main__":
    main()
