import subprocess
import sys

import pytest

WITHOUT_TORCH = "import sys; sys.modules['torch'] = None; from opvm.cli import main; main()"


def without_torch(*words):
    return subprocess.run([sys.executable, "-c", WITHOUT_TORCH, *map(str, words)], capture_output=True, text=True)


@pytest.mark.parametrize(
    "words", ["train . -o run", "models", "eval . .", "predict . .", "compare . .", "export-model ."]
)
def test_a_command_names_the_extra_that_it_needs(words):
    done = without_torch(*words.split())
    assert done.returncode == 1
    assert 'pip install ".[train]"' in done.stderr
    assert "Traceback" not in done.stderr


def test_the_help_needs_no_torch():
    done = without_torch("--help")
    assert done.returncode == 0
    assert "Train a detector" in done.stdout
