"""Runs in a process of its own, and prints the seconds that a public function took.

python timed.py FUNCTION WORD...     the command, through the real command line
python timed.py - CODE               code whose last line is timed
"""

import sys
import time
from contextlib import redirect_stdout
from importlib import import_module
from io import StringIO

from opvm.cli import main

name, *words = sys.argv[1:]
seconds = float("nan")
if name == "-":
    setup, _, last = words[0].rpartition("\n")
    exec(setup)
    start = time.perf_counter()
    exec(last)
    seconds = time.perf_counter() - start
else:
    if name:
        package, _, attribute = name.rpartition(".")
        function = getattr(import_module(package), attribute)

        def timed(*arguments, **options):
            global seconds
            start = time.perf_counter()
            try:
                return function(*arguments, **options)
            finally:
                seconds = time.perf_counter() - start

        setattr(sys.modules[function.__module__], attribute, timed)
    try:
        with redirect_stdout(StringIO()):
            main(words)
    except SystemExit as end:
        if end.code:
            raise
print(seconds)
