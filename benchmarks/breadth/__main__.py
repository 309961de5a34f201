"""Times every command and public function at several sizes, with its peak memory, beside its peer.

python benchmarks/breadth [--sizes small,large] [--only video,dataset] [--peer PYTHON]... [--work DIR]

Each PYTHON is an interpreter that has some of supervision, imagededup, datumaro and scikit-learn. With --work, the
simulated inputs are kept there for the next run. The large size needs 60 GB, and two hours on two cores.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path
from typing import NamedTuple

from cases import GROUPS
from inputs import Inputs

HERE = Path(__file__).parent
SIZES = {"small": (40, 0.5, 12), "usual": (2000, 10, 20), "large": (20_000, 100, 200)}  # pairs, minutes, boards
COLUMNS = ("Size", "Case", "Process s", "Function s", "CPU s", "Peak MB", "Rerun s", "Rerun's function s", "Peer")


# A child starts with its parent's peak memory, so a small process stands between this one and the command.
LAUNCHER = """
import os, sys, time
start = time.perf_counter()
_, status, used = os.wait4(os.spawnv(os.P_NOWAIT, sys.argv[1], sys.argv[1:]), 0)
print(time.perf_counter() - start, used.ru_utime + used.ru_stime, used.ru_maxrss / 1000)
sys.exit(bool(status))
"""


class Usage(NamedTuple):
    printed: str
    seconds: float
    cpu_s: float
    peak_mb: float


def run(*command):
    done = subprocess.run(
        [sys.executable, "-c", LAUNCHER, *map(str, command)], capture_output=True, text=True, check=False
    )
    if done.returncode:
        raise ChildProcessError(" ".join(done.stderr.split())[-300:] or "its exit status is not 0")
    printed, _, usage = done.stdout.rstrip().rpartition("\n")
    return Usage(printed, *map(float, usage.split()))


@cache
def python_with(module, pythons):
    code = f"import importlib.util as u; raise SystemExit(not u.find_spec({module!r}))"
    return next(
        (python for python in pythons if not subprocess.run([python, "-c", code], check=False).returncode), None
    )


def cells(case, pythons):
    command = sys.executable, HERE / "timed.py", case.function, *case.words
    first = run(*command)
    row = [f"{first.seconds:.2f}", f"{float(first.printed):.2f}", f"{first.cpu_s:.1f}", f"{first.peak_mb:.0f}"]
    again = run(*command) if case.again else None
    row += [f"{again.seconds:.2f}", f"{float(again.printed):.2f}"] if again else ["", ""]
    if case.peer and (python := python_with(case.peer[1], pythons)):
        peer = run(python, "-c", case.peer[2])
        return [
            *row,
            f"{case.peer[0]}: {peer.seconds:.1f} s ({peer.seconds / first.seconds:.1f}x), {peer.peak_mb:.0f} MB",
        ]
    return [*row, ""]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--sizes", default="small,large", help=", ".join(SIZES))
    parser.add_argument("--only", default=",".join(GROUPS), help=f"{', '.join(GROUPS)}; detection needs dataset")
    parser.add_argument("--peer", action="append", default=[])
    parser.add_argument("--no-peers", action="store_true")
    parser.add_argument("--work", type=Path)
    options = parser.parse_args()
    pythons = () if options.no_peers else (sys.executable, *options.peer)
    sys.path.append(str(HERE.parent))  # for the other benchmarks' peers
    print("|", " | ".join(COLUMNS), "|\n" + "|---" * len(COLUMNS) + "|")
    failures = 0
    with tempfile.TemporaryDirectory() as scratch:
        work = (options.work or Path(scratch)).resolve()
        for number, size in enumerate(options.sizes.split(",")):
            inputs, out = Inputs(work / size, *SIZES[size]), work / size / "out"
            shutil.rmtree(out, ignore_errors=True)
            out.mkdir(parents=True)
            groups = [GROUPS[name] for name in options.only.split(",") if name != "fixed" or number == 0]
            for case in (case for group in groups for case in group(inputs, out)):
                try:
                    row = cells(case, pythons)
                except ChildProcessError as error:
                    row, failures = [f"failed: {error}"], failures + 1
                print("|", " | ".join([size, case.name, *row]).replace("nan", ""), "|", flush=True)
    sys.exit(bool(failures))


if __name__ == "__main__":
    main()
