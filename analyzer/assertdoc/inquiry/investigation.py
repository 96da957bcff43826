"""One replay, from the user's command to its result: find the fault, and then ask the job about it."""

import traceback
from collections.abc import Sequence
from dataclasses import replace

from assertdoc.inquiry.fixes.fix_search import find_fix, prepare_fix
from assertdoc.inquiry.record_search import find_record
from assertdoc.protocol.messages import Mistake
from assertdoc.protocol.way import Way
from assertdoc.replay.expiry import tidy_up_after
from assertdoc.replay.first_run import run_alone
from assertdoc.replay.fix_result import Remedy
from assertdoc.replay.observer import Observer
from assertdoc.replay.options import Options
from assertdoc.replay.playback_verdict import as_playback
from assertdoc.replay.race import race
from assertdoc.replay.requirements import checked
from assertdoc.replay.result import Replay
from assertdoc.replay.session import Session


def investigate(command: Sequence[str], options: Options, observer: Observer) -> Replay:
    """Raises InputError for a command or an option that cannot be used."""
    with Session(command, checked(command, options), observer) as session:
        replay = find_fault(session)
        for step in (prepare_fix, find_record, find_fix):
            try:
                replay = step(session, replay)
            except Exception:  # The fault is known, and no mistake of ours may cost the user that.
                session.report(Mistake(traceback.format_exc()))
                if step is find_fix:
                    replay = replace(replay, remedy=Remedy(unfinished="assertdoc failed"))
        replay = replace(replay, seconds=session.seconds, mistakes=tuple(session.mistakes))
    tidy_up_after(replay)
    return replay


def find_fault(session: Session) -> Replay:
    if session.options.way is Way.AUTO:
        replay = race(session)
    else:
        replay = run_alone(session, session.trial(keep_going=session.options.keep_going, is_shown=True))
    if session.options.recording:
        replay = as_playback(replay, session.options.recording)
    session.way, session.request = replay.way, replay.request
    session.observer.found(replay)
    return replay
