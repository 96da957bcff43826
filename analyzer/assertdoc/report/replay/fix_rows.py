"""The rows of the search for a fix: the counts, the limit's source, and what to change."""

import math

from assertdoc.inquiry.fault_cause import show
from assertdoc.protocol.facts import FaultFacts
from assertdoc.replay.fix_result import Counts, Coverage, Fix, Place, Remedy
from assertdoc.report.document import Row, Text, plural, prose, quote
from assertdoc.report.pasting import to_paste
from assertdoc.report.replay.origins import plain_text, short_path, text_of

_LISTED_VALUES = 4
_SHOWN_EDITS = 3


def measured_rows(fault: FaultFacts, remedy: Remedy, project: str) -> list[Row]:
    rows = [Row("data", prose(_counts(fault, remedy.counts)))] if remedy.counts else []
    if remedy.made_at:
        place, text = remedy.made_at
        rows.append(Row("made", (*prose("first seen in "), *quote(text, 70), *prose(" at "), *_place(place, project))))
    if limit := remedy.limit:
        at = (*prose(" at "), *_place(limit.place, project)) if limit.place.file else ()
        lead = f"{fault.violation.bound}, {'from' if limit.is_proved else 'traced to'} "
        rows.append(Row("limit", (*prose(lead), *quote(limit.text, 70), *at)))
    return rows


def outdone_rows(fault: FaultFacts, remedy: Remedy) -> set[str]:
    """The labels of the first run's rows that would only repeat what was measured."""
    origin, made = fault.origin, fault.limit and fault.limit.site and fault.limit.site.user
    is_plain = origin and origin.source in ("data", "loader") and not origin.changes and not fault.non_finite
    is_set_there = made and remedy.limit and remedy.limit.place == Place(made.file, made.line)
    return {label for label, is_said in (("from", is_plain and remedy.made_at), ("bound", is_set_there)) if is_said}


def fix_rows(remedy: Remedy, project: str) -> list[Row]:
    rows = []
    for number, fix in enumerate(remedy.fixes):
        summary = text_of(fix.summary, project)
        is_named = fix.shown or fix.command or _name(fix.place, project) in plain_text(fix.summary, project)
        rows.append(
            Row(
                "or" if number else "fix",
                summary if is_named else (*_place(fix.place, project), *prose("  "), *summary),
            )
        )
        for place, before, after in fix.shown[:_SHOWN_EDITS]:
            rows += [Row("", _place(place, project))] * (_name(place, project) not in plain_text(fix.summary, project))
            rows += [
                Row("", (*prose(f"  {sign} "), *quote(line, 160)), wrap=False)
                for sign, line in (("-", before), ("+", after))
                if line
            ]
        if fix.command:
            rows.append(Row("", quote(to_paste(list(fix.command)), 2000), wrap=False))
        if not number:
            rows.append(Row("", prose(_trial(fix))))
        if fix.later_error:
            text = prose(", which is no result of this change. `--keep-going` shows it.")
            rows.append(Row("", (*prose("Later, the job stops with "), *quote(fix.later_error), *text)))
    return rows


def unfinished_rows(remedy: Remedy) -> list[Row]:
    if remedy.unfinished:
        return [Row("", (*prose("The search for a fix did not finish: "), *quote(remedy.unfinished)))]
    if remedy.rejected and not remedy.fixes:
        return [Row("", prose(f"Not tried. {plural(remedy.rejected, 'likely change')} did not make the job pass."))]
    return []


def _name(place: Place, project: str) -> str:
    return place.flag or short_path(place.file or "", project) + (f":{place.line}" if place.line else "")


def _place(place: Place, project: str) -> Text:
    return quote(_name(place, project), 120)


def _counts(fault: FaultFacts, counts: Counts) -> str:
    coverage = counts.coverage
    text = f"{counts.bad:,} of the {counts.total:,} values {'is' if counts.bad == 1 else 'are'} bad"
    if coverage.samples is None:
        text += f", in {'the' if coverage.is_whole else 'the first'} {plural(coverage.calls, 'call')} of this op."
    else:
        text += f", over {_samples(coverage)}."
    if counts.low is None:
        return text
    which = "The finite ones" if isinstance(fault.violation.value, str) else "They"
    text += f" {which} run {show(counts.low)}..{show(counts.high)}"
    if fault.violation.bound is None:
        return text + "."
    bad = [(value, count) for value, count in sorted(counts.values.items()) if not fault.violation.allows(value)]
    listed = ", ".join(f"{show(value)} ({plural(count, 'time')})" for value, count in bad)
    return f"{text}, {counts.kinds:,} different" + (
        f"; out of range: {listed}." if 0 < len(bad) <= _LISTED_VALUES else "."
    )


def _samples(coverage: Coverage) -> str:
    if coverage.is_whole:
        return f"all {coverage.samples:,} samples"
    return (
        f"{coverage.samples:,} of {coverage.of:,} samples" if coverage.of else f"the first {coverage.samples:,} samples"
    )


def _trial(fix: Fix) -> str:
    passed = fix.passed
    saving = " `--save-patch FILE` writes the patch." * bool(fix.patch)
    if passed is None:
        return "Not tried." + saving
    if passed.is_whole:
        return (f"Tried: {_samples(passed)} pass." if passed.samples else "Tried: the job runs to its end.") + saving
    checked = _samples(passed) if passed.samples else plural(passed.calls, "call")
    text = f"Tried: the job gets past the fault, and {checked} pass."
    if passed.seconds_needed:
        text += f" `--fix-time {math.ceil(3 * passed.seconds_needed / 60) * 60}` finishes the pass."
    return text + saving
