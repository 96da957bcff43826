"""What the report says of the shield: what it stopped, and nothing that it did not see."""

from assertdoc.protocol.facts import Undecided
from assertdoc.protocol.gate import StopKind
from assertdoc.replay.result import Replay, Shield
from assertdoc.replay.shield.stops import Stop
from assertdoc.report.document import Document, Paragraph, Row, Section, plural, prose, quote
from assertdoc.report.replay.shared_rows import rerun_command

_LISTED = 3
_PHRASES = {
    StopKind.CONNECTION: ("connection", "to"),
    StopKind.REQUEST: ("write", "to"),
    StopKind.UPLOAD: ("write", "to"),
    StopKind.DATAGRAM: ("datagram", "to"),
    StopKind.VISITOR: ("connection", "from"),
    StopKind.SIGNAL: ("signal", "to"),
    StopKind.PROGRAM: ("call", "of"),
    StopKind.FILE: ("change", "to"),
    StopKind.MODE: ("change", "to the mode, owner or time of"),
}
_WRITES_ARE_REAL = "the job runs once, with the full maths, and can change your files, buckets and servers"


def shield_notice(kind: str, gaps: tuple[str, ...], on_gpu: bool = False) -> Document:
    """What the user must know before the job starts."""
    notice = f"Replaying on the {'GPU' if on_gpu else 'CPU'}"
    notice += f" with `--allow-writes`: {_WRITES_ARE_REAL}." if kind == "off" else ". Writes go to a scratch copy."
    return ((Paragraph(prose(notice)), *(Paragraph(quote(gap, 400), indent=2) for gap in gaps)),)


def stop_phrase(stop: Stop, count: int) -> str:
    if stop.kind is StopKind.PORT:
        return "port {} is taken, so the job listens on {}".format(*stop.target.split())
    noun, preposition = _PHRASES[stop.kind]
    return f"{plural(count, noun)} {preposition} {stop.target}"


def shield_phrase(shield: Shield) -> str:
    """For the footer."""
    if shield.kind == "off":
        return "; writes were real, with --allow-writes: the job ran once, with the full maths"
    phrases = [stop_phrase(*stop) for stop in shield.stopped.items() if stop[0].kind is not StopKind.PORT]
    more = [f"and {len(phrases) - _LISTED} more, which --report lists"] * (len(phrases) > _LISTED)
    return f"; stopped {'; '.join([*phrases[:_LISTED], *more])}" if phrases else ""


def doubt_rows(replay: Replay) -> list[Row]:
    """Under a fault: what a real run would have had on its way there."""
    targets = [stop.target for stop in replay.shield.stopped if stop.withholds]
    doubt = f"The job could not use {', '.join(targets[:_LISTED])}. If it needs that, a real run may differ."
    return [Row("but", quote(doubt, 600))] if targets else []


def opening_advice(replay: Replay, undecided: Undecided) -> Section:
    address = undecided.address
    if address is None or "://" in address or " " in address or address.startswith("@"):
        return ()
    advice = "If the job writes there, switch that off for the replay. If it only reads there, open it:"
    return Paragraph(prose(advice)), rerun_command(replay, f"--allow-reads={address}")
