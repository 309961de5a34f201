"""An unchanged rerun does no work, and any change to what a command reads is noticed."""

import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

import opvm
from opvm.dataset.notes import Notes
from opvm.dataset.packing import pack, unpack
from tests.adapters.trees import files_of

faults = pytest.importorskip("benchmarks.faults")

ROW = "1 0.5000 0.5000 0.2 0.2\n"
COMMANDS = {
    "import": lambda at, **more: opvm.import_dataset("folder", at / "source", at / "set", labelled_on="rgb", **more),
    "merge": lambda at, **more: opvm.merge(at / "set", sorted(at.glob("votes/sim*")), **more),
    "split": lambda at, **more: opvm.split(at / "set", **more),
    "dedup": lambda at, **more: opvm.dedup(at / "set", **more),
    "register": lambda at, **more: opvm.register_dataset(at / "set", **more),
}


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("prepared")
    faults.write_pairs(folder / "source", 5, mixed=False)
    COMMANDS["import"](folder)
    faults.write_votes(folder / "votes", folder / "set")
    return folder


@pytest.fixture
def at(prepared, tmp_path):
    return shutil.copytree(prepared, tmp_path / "at")


def rewrite(path, data):
    """As `cp -p` would: only the change time tells."""
    stat = path.stat()
    path.write_bytes(data.ljust(stat.st_size, b"\n"))
    os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))


def one(at, pattern):
    return min(at.glob(pattern))


def copy_pair(at):
    for folder in ("images", "infrared"):
        rewrite(one(at, f"set/{folder}/000000*"), one(at, f"set/{folder}/000001*").read_bytes())


@pytest.mark.parametrize("name", COMMANDS)
def test_an_unchanged_rerun_does_nothing_and_reports_what_a_full_one_would(name, at, monkeypatch):
    COMMANDS[name](at)
    before = files_of(at)
    with monkeypatch.context() as patch:
        patch.setattr("opvm.dataset.writing.writing", None)
        recalled = COMMANDS[name](at)
    (at / "set/opvm.yaml").touch()
    assert pack(recalled) == pack(COMMANDS[name](at))
    assert files_of(at) == before


def test_an_unchanged_rerun_loads_no_library(at):
    COMMANDS["merge"](at)
    code = (
        "import sys, opvm, pathlib; at = pathlib.Path(sys.argv[1]); "
        "assert opvm.merge(at / 'set', sorted(at.glob('votes/sim*'))).boxes; "
        "opvm.dedup, opvm.split, opvm.register_dataset, opvm.import_dataset; "
        "assert not {'numpy', 'pandas', 'pydantic'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code, at], check=True)


@pytest.mark.parametrize(
    ("name", "change", "options", "figure"),
    [
        ("import", lambda at: rewrite(at / "source/labels/000001.txt", ROW.encode()), {}, "boxes"),
        ("import", lambda at: rewrite(at / "source/visible/000000.jpg", b"?"), {}, "left_out"),
        ("import", lambda _: None, {"terms": "CC0"}, "terms"),
        ("merge", lambda at: rewrite(one(at, "votes/*/000001*"), b""), {}, "read"),
        ("merge", lambda at: one(at, "set/labels/*").write_text(ROW), {}, "pairs"),
        ("merge", lambda _: None, {"quorum": 1}, "disputes"),
        ("dedup", copy_pair, {}, "duplicates"),
        ("dedup", lambda at: opvm.decide(at / "set", reject=["000000"]), {}, "pairs"),
        ("register", lambda at: rewrite(one(at, "set/images/*"), b"?"), {}, "measured"),
    ],
)
def test_a_change_is_noticed(name, change, options, figure, at):
    before = getattr(COMMANDS[name](at), figure)
    change(at)
    assert getattr(COMMANDS[name](at, **options), figure) != before


def test_a_class_list_above_the_labels_is_watched(at):
    folder = one(at, "votes/*")
    (folder / "classes.txt").rename(at / "votes/classes.txt")
    before = opvm.merge(at / "set", folder).agreement
    (at / "votes/classes.txt").write_text("person\ncar\n")
    assert opvm.merge(at / "set", folder).agreement != before


def test_a_label_edited_while_a_command_runs_is_taken_in_by_its_rerun(at):
    label = one(at, "set/labels/*")
    opvm.dedup(at / "set", progress=lambda *_: label.write_text(ROW))
    opvm.dedup(at / "set")
    assert opvm.Dataset.open(at / "set").pair(label.stem)["label_origin"] == "edited"


def test_mending_uses_the_offsets_that_were_measured_before(at, monkeypatch):
    measured = opvm.register_dataset(at / "set")
    monkeypatch.setattr("opvm.registration.surveying.Attempt.on", None)
    mended = opvm.register_dataset(at / "set", fix=True)
    assert (mended.fixed, mended.median_offset_px) == (5, measured.median_offset_px)
    before = files_of(at)
    (at / "set/opvm.yaml").touch()
    assert opvm.register_dataset(at / "set", fix=True).fixed == 0
    assert files_of(at) == before


def test_a_note_that_was_cut_short_anywhere_is_not_trusted(tmp_path):
    notes = Notes(tmp_path / "notes")
    notes.put("a", 1234)
    notes.close()
    whole = (tmp_path / "notes").read_bytes()
    for length in range(len(whole)):
        (tmp_path / "notes").write_bytes(whole[:length])
        notes = Notes(tmp_path / "notes")
        assert notes.once("a", lambda: np.array([0.1])) == [0.1]
        notes.close()
        assert Notes(tmp_path / "notes").get("a") == [0.1]


@pytest.mark.parametrize("maker", ["os:getcwd", "opvm.dataset.packing:Path", "opvm.dataset.packing:pack", "eval"])
def test_a_note_can_make_only_records(maker):
    with pytest.raises(ValueError, match=r"."):
        unpack(b'{"%s": []}' % maker.encode())
