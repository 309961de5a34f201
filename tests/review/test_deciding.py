import json

import pytest

import opvm
from opvm.dataset.writing import writing
from tests.datasets import make_dataset, run_opvm


@pytest.fixture
def dataset(tmp_path):
    rows = {
        "good": {"verdict": "pass", "split": "train"},
        "unsure": {"verdict": "review", "registration_issue": "few tie points agree", "split": "train"},
        "twin": {"duplicate_of": "good"},
        "bad": {"verdict": "reject", "registration_issue": "no match", "rgb_path": None},
    }
    make_dataset(tmp_path / "set", rows, {"good": [], "unsure": []})
    return make_dataset(tmp_path / "set", {"other": {}}, source="second")


def statuses(dataset):
    return opvm.Dataset.open(dataset).pairs["status"].tolist()


def test_an_accepted_pair_enters_the_lists_and_a_rejected_one_leaves(dataset):
    assert [pair["id"] for pair in json.loads(run_opvm("review", dataset, "--list", "--json").stdout)["waiting"]] == [
        "unsure"
    ]
    done = run_opvm("review", dataset, "--accept", "unsure", "--reject", "good", "--reviewer", "../a b", "--json")
    assert json.loads(done.stdout) == {"accepted": ["unsure"], "rejected": ["good"], "waiting": 0}
    assert (dataset / "train.txt").read_text() == "./images/unsure.jpg\n"
    assert opvm.Dataset.open(dataset).pair("good")["reason"] == "rejected by ../a b"
    assert (dataset / "images/good.jpg").exists()


def test_a_flight_stands_for_its_written_pairs_and_can_be_taken_back(dataset):
    opvm.decide(dataset, reject="flight", reviewer="first")
    assert statuses(dataset) == ["rejected", "rejected", "duplicate", "rejected", "kept"]
    opvm.decide(dataset, accept="flight", reject="good", reviewer="second")
    assert statuses(dataset) == ["rejected", "kept", "duplicate", "rejected", "kept"]


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({"accept": ["unsure", "unsur"]}, "Did you mean unsure"),
        ({"accept": ["unsure", "bad"]}, "no registered images"),
        ({"accept": ["unsure"], "reject": ["unsure"]}, "both accepted and rejected"),
    ],
)
def test_a_mistake_records_nothing(dataset, asked, message):
    with pytest.raises(opvm.OpvmError, match=message):
        opvm.decide(dataset, **asked)
    assert statuses(dataset)[1] == "review"


def test_a_decision_needs_no_lock_and_reaches_the_running_writers_lists(dataset):
    with writing(dataset, "build") as writer:
        opvm.decide(dataset, accept="unsure")
        writer.commit()
    assert "unsure" in (dataset / "train.txt").read_text()


def test_a_line_cut_short_by_a_crash_costs_no_other_decision(dataset):
    opvm.decide(dataset, accept="unsure")
    with next((dataset / "decisions").iterdir()).open("a") as journal:
        journal.write('{"id": "other", "act')
    opvm.decide(dataset, reject="good")
    assert statuses(dataset) == ["rejected", "kept", "duplicate", "rejected", "kept"]
