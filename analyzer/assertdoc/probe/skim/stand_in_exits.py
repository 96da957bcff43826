"""Where stand-ins leave torch. The runner is told, and learns what they steer by running the job with others."""

from __future__ import annotations

import os
import random
import re
from collections import Counter
from types import FrameType

from ...protocol.facts import DECIDED, LOGGED, Branch, Frame, StandInRead
from ...protocol.settings import ERRATIC
from ..frames import is_user_file, running_frames, user_frames
from ..pipeline import Probe
from ..pipeline.sites import Sites
from .loops import Loops
from .places import asking_frame, place_id
from .source import surroundings
from .stand_ins import StandIns

# These parts of torch read values only to change weights or to print them. A scheduler's rate is seen by the job.
_INDIFFERENT = re.compile(
    r"/torch/(optim/(?!lr_scheduler)|amp/|nn/init.py|nn/utils/clip_grad.py|_tensor_str.py)".replace(
        "/", re.escape(os.sep)
    )
)
_ABOUT_SHAPES = re.compile(r"shape|[Ss]ize|dimension|dtype|scalar type|same device")


class Exits:
    def __init__(self, probe: Probe, stand_ins: StandIns, loops: Loops) -> None:
        self._probe, self._stand_ins, self._loops = probe, stand_ins, loops
        self._sites = Sites(probe.project)
        self._unseen_exit: tuple[FrameType, range] | None = None
        self._told: set[object] = set()
        self._asked: Counter[int] = Counter()
        self._failure: tuple[str, tuple[Frame, ...]] | None = None

    def read(self, use: str) -> None:
        frame = asking_frame()
        if use != LOGGED:
            self._loops.read_in(frame)
        if not _INDIFFERENT.search(frame.f_code.co_filename) and self._is_news(self._place(frame, use)):
            self._probe.sink.record(StandInRead(use, self._probe.stack(), self._probe.ops))

    def read_unseen(self) -> None:
        """The job got a plain integer, so nothing tells what it is compared with, as in `words[token] == "</s>"`."""
        frame = asking_frame()
        lines = surroundings(frame).may_end
        if lines and is_user_file(frame.f_code.co_filename, self._probe.project):
            self._unseen_exit = frame, lines

    def may_have_left(self) -> int | None:
        """The first line of a running loop that real values might have ended by now, though no stand-in did."""
        frame, lines = self._unseen_exit or (None, range(0))
        return lines[0] if frame is not None and frame.f_lineno in lines and frame in running_frames() else None

    def decide(self, answer: bool, question: str, is_above: bool | None = None) -> bool:
        """The job asked what only skipped values could answer. `is_above` is for a comparison with a threshold."""
        frame = asking_frame()
        quiet = self._quiet_answer(frame)
        if quiet is not None:
            return quiet
        self.read(DECIDED)
        if _INDIFFERENT.search(frame.f_code.co_filename):
            return answer
        place = self._place(frame, question)
        if self._stand_ins.kind == ERRATIC:
            self._asked[place] += 1
            answer = self._toss(place, answer)
        elif is_above is not None:
            forced = self.beside_a_threshold(is_above)
            answer = answer if forced is None else forced
        if self._is_news((place, answer)):
            self._probe.sink.record(Branch(place, answer, self._probe.stack()))
        return answer

    def seems_equal(self) -> bool:
        """For a predicted integer that the job's own code compares with another, as it does with an end token."""
        frame = asking_frame()
        if not is_user_file(frame.f_code.co_filename, self._probe.project) or self._quiet_answer(frame) is not None:
            return False
        place = self._place(frame, "equal")
        self._asked[place] += 1
        return self._toss(place, False)

    def beside_a_threshold(self, is_above: bool) -> bool | None:
        """A line's first comparison is left alone, so that `loss < best` still saves a first checkpoint."""
        forced = self._stand_ins.beside_a_threshold(is_above)
        return None if forced is None or self._is_news(self._place(asking_frame(), is_above)) else forced

    def failed_on_stand_ins(self, error: Exception) -> None:
        """No kind of stand-in is a positive definite matrix, say, so other runs would fail alike."""
        if not _ABOUT_SHAPES.search(str(error)):
            self._failure = str(error), self._probe.stack()

    def excuse(self, kind: str, message: str, stack: tuple[Frame, ...]) -> tuple[Frame, ...] | None:
        return self._failure[1] if self._failure and self._failure[0] in message else None

    def _toss(self, place: int, answer: bool) -> bool:
        """Every rank tosses alike, or they would wait for each other in different collectives."""
        count = self._asked[place]
        if count <= 2:
            return answer == (count == 2)
        return random.Random(place + count).random() < 0.5

    def _quiet_answer(self, asker: FrameType) -> bool | None:
        """A healthy job passes its own assertions. An exception that the job expects is a branch like any other."""
        here = surroundings(asker)
        if here.quiet_answer is None or not is_user_file(asker.f_code.co_filename, self._probe.project):
            return here.quiet_answer
        is_caught = any(here.raises in surroundings(frame).catches for frame in user_frames(self._probe.project))
        return None if is_caught else here.quiet_answer

    def _place(self, frame: FrameType, detail: object) -> int:
        return place_id(self._sites.here(), frame.f_code.co_name, frame.f_lineno, detail)

    def _is_news(self, key: object) -> bool:
        if key in self._told:
            return False
        self._told.add(key)
        return True
