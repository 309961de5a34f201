"""Behind the page: carrying decisions from the journals into the lists, the images and the report."""

import logging
import threading
import time
from contextlib import suppress

from opvm.dataset import derived
from opvm.dataset.locking import DatasetBusyError, locked
from opvm.dataset.offsets import has_outdated_offsets
from opvm.errors import OpvmError
from opvm.review.catching_up import catch_up, lack_a_split, pairs_behind
from opvm.review.desk import Desk
from opvm.review.report import refresh_report

_PAUSE_S = 0.15  # lets the next pair load first
_QUIET_S = 20  # the report waits until reviewers pause


class Clerk:
    def __init__(self, desk: Desk) -> None:
        self.trouble = ""  # why decisions have not reached the dataset's other files yet
        self._desk = desk
        self._wake, self._stopping = threading.Event(), threading.Event()
        self._one_at_a_time = threading.Lock()
        self._thread = threading.Thread(target=self._run, daemon=True)

    def start(self) -> None:
        self._thread.start()

    def nudge(self) -> None:
        self._wake.set()

    def stop(self) -> None:
        self._stopping.set()
        self._wake.set()
        self._thread.join()

    def _run(self) -> None:
        is_behind, report_due = True, None
        while True:
            is_behind |= self._wake.wait(1)
            is_last = self._stopping.wait(_PAUSE_S)
            is_behind |= self._wake.is_set()
            self._wake.clear()
            if is_behind:
                is_behind, report_due = not self.catch_up_now(), time.monotonic() + _QUIET_S
            if report_due and (is_last or time.monotonic() > report_due):
                report_due = None
                with suppress(OpvmError, OSError):  # the next command writes it
                    refresh_report(self._desk.path)
            if is_last:
                return

    def catch_up_now(self) -> bool:
        with self._one_at_a_time:
            return self._caught_up()

    def _caught_up(self) -> bool:
        path = self._desk.path
        try:
            # A writer reads every label file, which is too slow for each key press.
            with locked(path, "review"):
                with self._desk.current() as desk:
                    pairs, classes, made = desk.pairs(), desk.data.classes, dict(desk.made)
                derived.write_lists(path, pairs, classes)
            if pairs_behind(pairs, made) or lack_a_split(pairs) or has_outdated_offsets(pairs):
                catch_up(path)
        except DatasetBusyError:
            self.trouble = "Another command is changing the dataset. Your decisions are saved, and follow when it ends."
        except Exception as error:  # the thread must outlive a full disk
            if str(error) not in self.trouble and not isinstance(error, OpvmError | OSError):
                logging.getLogger(__name__).exception("Decisions could not be carried out")
            self.trouble = f"Your decisions are saved, but have not reached the dataset's files: {error}"
        else:
            self.trouble = ""
        return not self.trouble
