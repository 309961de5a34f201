"""Damaged files through every reader: python -m benchmarks.fuzzing [SAMPLES] [--seconds 5] [--seed 0] [--only NAME]

A fault is any error but opvm's own, a warning, a printed line, a hang, or a result that would spoil later stages.
It needs Linux or macOS. The first file with each kind of fault is kept, and the exit status is then 1.
"""

import argparse
import faulthandler
import os
import random
import resource
import signal
import tempfile
import time
import traceback
import warnings
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

from benchmarks.fuzz_files import mutated
from benchmarks.fuzz_targets import COMMANDS, READERS, is_quiet
from opvm.errors import OpvmError

_PATIENCE_S = 10
_MEMORY_BYTES = 6 << 30
_LARGEST_SAMPLE = 300_000


class Hang(BaseException):
    """No `except Exception` in a library can swallow it."""


def _give_up(*_):
    raise Hang


@contextmanager
def _printing_into(stream):
    """By descriptor, since libraries in C print too."""
    kept = {descriptor: os.dup(descriptor) for descriptor in (1, 2)}
    for descriptor in kept:
        os.dup2(stream.fileno(), descriptor)
    try:
        yield
    finally:
        for descriptor, copy in kept.items():
            os.dup2(copy, descriptor)
            os.close(copy)


def outcome(read, path):
    """`read`, `refused`, or else the kind of fault."""
    with tempfile.TemporaryFile() as printed, warnings.catch_warnings(action="error"):
        warnings.simplefilter("ignore", DeprecationWarning)
        try:
            with _printing_into(printed):
                signal.setitimer(signal.ITIMER_PROF, _PATIENCE_S)
                read(path)
            result = "read"
        except OpvmError:
            result = "refused"
        except (Exception, Hang) as error:
            frames = [one for one in traceback.extract_tb(error.__traceback__) if "site-packages" not in one.filename]
            place = f"{Path(frames[-1].filename).name}:{frames[-1].lineno}"
            return f"{type(error).__name__} at {place}: {_without_digits(str(error))}"
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)
        printed.seek(0)
        lines = printed.read().decode(errors="replace").splitlines()
        return result if is_quiet(path, lines) else f"printed: {_without_digits(lines[0])}"


def _without_digits(text):
    return "".join(letter for letter in text.partition("\n")[0] if not letter.isdigit())[:50]


def fuzz(name, target, samples, seconds, seed, folder):
    (path := folder / name / target.file_name).parent.mkdir()

    def attempt(data):
        path.write_bytes(data)
        return outcome(target.read, path)

    own = list(target.valid())
    if wrong := [result for result in map(attempt, own) if result != "read"]:
        raise SystemExit(f"{name}: a valid file gave {wrong[0]}")
    rng, found = random.Random(f"{name} {seed}"), Counter()
    alike = [one for one in samples if one.suffix.lower() == path.suffix and name in READERS]
    real = [data for one in rng.sample(alike, min(len(alike), 20)) if attempt(data := one.read_bytes()) == "read"]
    deadline = time.process_time() + seconds
    while time.process_time() < deadline:
        data = mutated(rng.choice(real if real and rng.random() < 0.1 else own), rng, is_text=target.is_text)
        found[result := attempt(data)] += 1
        if found[result] == 1 and result not in ("read", "refused"):
            (kept := folder / f"{name}-{found.total()}{path.suffix}").write_bytes(data)
            print(f"  {kept.name}: {result}", flush=True)
    faults = found.total() - found["read"] - found["refused"]
    print(f"{name}: {found['read']} read, {found['refused']} refused, {faults} faults", flush=True)
    return found.total(), faults


if __name__ == "__main__":
    targets = READERS | COMMANDS
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("samples", nargs="?", type=Path, help="a folder of real files to damage as well")
    parser.add_argument("--seconds", type=float, default=5, help="of CPU for each reader")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", nargs="+", choices=targets, default=targets)
    asked = parser.parse_args()
    faulthandler.enable(os.dup(2))
    resource.setrlimit(resource.RLIMIT_DATA, (_MEMORY_BYTES, _MEMORY_BYTES))
    signal.signal(signal.SIGPROF, _give_up)
    every = sorted(asked.samples.rglob("*")) if asked.samples else []
    small = [path for path in every if path.is_file() and path.stat().st_size < _LARGEST_SAMPLE]
    print("Working in", scratch := Path(tempfile.mkdtemp(prefix="opvm-fuzz-")), flush=True)
    counts = [fuzz(name, targets[name], small, asked.seconds, asked.seed, scratch) for name in asked.only]
    tried, failed = map(sum, zip(*counts, strict=True))
    print(f"{tried:,} files, {failed} faults")
    raise SystemExit(failed > 0)
