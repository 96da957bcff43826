"""Chooses the cause of a replayed fault, and words it with the real values."""

from __future__ import annotations

import re
from dataclasses import dataclass

from assertdoc.database.replay_rules import ReplayRule, replay_phrases, replay_rules
from assertdoc.inquiry.fault_traits import Evidence, gather
from assertdoc.protocol.facts import FaultFacts, Number, Site
from assertdoc.replay.fix_result import Name, Sentence


@dataclass(frozen=True)
class ReplayCause:
    id: str
    rule: str
    why: Sentence
    fix: Sentence
    next: str


def find_cause(fault: FaultFacts, largest: Number | None = None) -> ReplayCause | None:
    evidence = gather(fault, largest)
    for rule in replay_rules():
        if _fits(rule, evidence):
            why, fix = _fill(rule.why, evidence), _fill(rule.fix, evidence)
            if why is not None and fix is not None:
                return ReplayCause(rule.cause, rule.id, why, fix, rule.next)
    return None


def show(number: Number | None) -> str:
    if isinstance(number, float):
        return str(int(number)) if number.is_integer() and abs(number) < 1e12 else f"{number:.{_digits(number)}g}"
    return "NaN" if number == "nan" else str(number)


def _digits(number: float) -> int:
    """Four, or as many as it takes to tell 1.0000001 from 1."""
    return next((n for n in range(4, 12) if abs(number) >= 1e12 or not float(f"{number:.{n}g}").is_integer()), 12)


def _fits(rule: ReplayRule, evidence: Evidence) -> bool:
    named = rule.names is None or rule.names.search(evidence.names) is not None
    return named and evidence.traits.issuperset(rule.when) and evidence.traits.isdisjoint(rule.unless)


def _fill(template: str, evidence: Evidence) -> Sentence | None:
    """None when the fault lacks something that the template needs."""
    parts: list[str | Name | Site] = []
    text, phrases = "", replay_phrases()
    for number, piece in enumerate(re.split(r"\{(\w+)\}", template)):
        if number % 2 == 0:
            text += piece
        elif piece in evidence.numbers:
            text += show(evidence.numbers[piece])
        elif piece in evidence.places:
            parts, text = [*parts, text, evidence.places[piece]], ""
        elif piece in evidence.words:
            parts, text = [*parts, text, Name(evidence.words[piece])], ""
        elif piece in phrases:
            *said, rest = _fill(phrases[piece], evidence) or ("",)
            parts, text = ([*parts, text, *said], str(rest)) if said else (parts, text + str(rest))
        elif piece.endswith("_at"):
            text += "the line that makes it"
        else:
            return None
    return (*parts, text)
