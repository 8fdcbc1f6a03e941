"""Telling the tuning watch where in the user's compile the recorder is."""

from __future__ import annotations

from relaywatch.intercept.tuning import TuningWatch
from relaywatch.record.births import SCHEDULE
from relaywatch.record.folder import RunFolder
from relaywatch.record.journal import Journal
from relaywatch.record.recording import Interruption


class FollowedJournal(Journal):
    def __init__(self, folder: RunFolder, watch: TuningWatch) -> None:
        super().__init__(folder)
        self._watch = watch

    def now_in(self, place: tuple[int, Interruption] | None) -> None:
        super().now_in(place)
        if place is None:
            self._watch.now_in(0, "", None, is_scheduling=False)
        else:
            module, name = place[0], place[1].pass_name
            self._watch.now_in(module, name, place[1].kernel, is_scheduling=name == SCHEDULE)
