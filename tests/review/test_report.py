import re

import opvm
from opvm.review.report import refresh_report
from tests.datasets import make_dataset
from tests.review.flights import GOOD, SHIFTED


def text_of(path):
    return " ".join(re.sub(r"<[^>]*>", " ", path.read_text("utf-8")).split())


def test_the_report_accounts_for_every_frame_and_needs_no_other_file(flight):
    path = refresh_report(flight.path)
    text, page = text_of(path), path.read_text("utf-8")
    for row in ("Duplicates 6 1 5", "Registration 5 1 4", "Review 4 3 1", "ana car 1 100% 100%", "day: 1", "car 1"):
        assert row in text
    assert re.search(rf"Worst 9.00 px , review {flight.ids[SHIFTED]}", text)
    assert {link[:15] for link in re.findall(r'(?:src|href)="([^"]*)', page)} == {"data:image/jpeg"}


def test_it_tells_the_place_only_when_asked(flight):
    latitude = f"{flight.pair(GOOD)['lat']:.5f}"
    assert latitude in text_of(refresh_report(flight.path, coordinates=True))
    page = refresh_report(flight.path).read_text("utf-8")
    assert "<polyline" in page
    assert not any(secret in page for secret in (latitude[:-1], str(flight.card), flight.shots[0].aircraft.serial))


def test_it_is_written_again_only_after_a_change_and_names_stay_text(tmp_path):
    dataset = make_dataset(tmp_path / "set", {"one": {}, "two": {}}, source="<script>x</script>")
    first = refresh_report(dataset).stat()
    assert refresh_report(dataset).stat().st_ino == first.st_ino
    opvm.decide(dataset, reject="one", reviewer="<script>y</script>")
    assert "1 kept, of 2" in text_of(dataset / "report.html")
    assert "<script" not in (dataset / "report.html").read_text("utf-8")
