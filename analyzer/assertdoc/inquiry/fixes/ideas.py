"""A reading of a fault, with its fix and the strength of its evidence."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto

from assertdoc.inquiry.fault_cause import show
from assertdoc.inquiry.fixes.limit_settings import Change
from assertdoc.inquiry.fixes.patches import Edit
from assertdoc.protocol.facts import Frame, Site
from assertdoc.replay.fix_result import Name, Place, Sentence


class Support(Enum):
    """The evidence for an idea, the strongest first."""

    SEEN = auto()  # The survey saw the mistake itself.
    PREDICTED = auto()  # The numbers point to a small edit, and its trial must bear that out.
    COUNTED = auto()  # The change would pass whatever the bug is, but the counts single it out.
    POSSIBLE = auto()  # A small edit along the flow, for which only its trial can speak.
    PLACE = auto()  # No change is known, only where to look.


@dataclass(frozen=True)
class Idea:
    """One reading of the evidence, and the fix that follows from it."""

    why: Sentence  # Empty where the rules say it well.
    summary: Sentence
    place: Place | None  # Without a change, where the user must make one.
    changes: Sequence[Change] = ()  # The likeliest first.
    cause: str | None = None
    support: Support = Support.COUNTED
    keeps_place: bool = False  # The counts show the place, so a failed trial speaks only against the edit.
    otherwise: "Idea | None" = None  # A second reading that the evidence fits.

    @property
    def is_a_guess(self) -> bool:
        """It is listed only if its trial passes."""
        return self.support in (Support.PREDICTED, Support.POSSIBLE) and bool(self.changes)


def guess(why: Sentence, summary: Sentence, *edits: Edit, is_predicted: bool = True) -> Idea:
    support = Support.PREDICTED if is_predicted else Support.POSSIBLE
    return Idea(why, summary, None, [Change(edits, must_fill=True)], "size-mismatch", support)


def say(template: str, *parts: object) -> Sentence:
    """Fills each `{}` with a number, a place, or a word from the job."""
    first, *rest = template.split("{}")
    words: list[str | Name | Site] = [first]
    for part, after in zip(parts, rest, strict=True):
        if isinstance(part, Place):
            part = part.flag or (f"{part.file}:{part.line}" if part.line else part.file)
        words += [Name(part) if isinstance(part, str) else show(part), after]  # type: ignore[arg-type]
    return tuple(word for word in words if word)


def place_of(where: Site | Frame | None) -> Place | None:
    frame = where.user if isinstance(where, Site) else where
    return Place(os.path.realpath(frame.file), frame.line) if frame else None
