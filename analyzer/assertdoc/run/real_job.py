"""One real run of a job, from its start to what is left of it."""

import contextlib
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from assertdoc.common.probed_commands import RUNS_ELSEWHERE
from assertdoc.errors import InputError
from assertdoc.explain.diagnosis.result_types import Diagnosis
from assertdoc.protocol.masking.secrets import Secrets
from assertdoc.protocol.recording import ending
from assertdoc.protocol.settings import Layout
from assertdoc.replay import injection, leftovers, recording
from assertdoc.replay.expiry import clear_temp_folder, shared_folder
from assertdoc.run.output_pipes import Channel, open_channels
from assertdoc.run.output_scan import OutputScan
from assertdoc.run.rings import Rings
from assertdoc.run.signal_forwarding import Relay, is_a_request_to_stop
from assertdoc.run.single_rank import is_one_rank
from assertdoc.run.watchdog import Watchdog

_POLL_SECONDS = 0.1
_TIMEOUT = "collective-timeout"
_KILLED = (-9, 128 + 9)  # For want of memory, as a rule.
_SUBMITTED = re.compile(rb"^Submitted batch job \d", re.MULTILINE)
_ELSEWHERE = "{} starts the job elsewhere, so nothing is recorded. Put `assertdoc run --` {}, before python."


@dataclass(frozen=True)
class Ending:
    status: int  # Negative for a signal.
    diagnosis: Diagnosis | None  # None unless the job failed, and its output shows how.
    recording: str | None  # The folder, if it was kept.
    was_asked_to_stop: bool
    ends_a_line: bool  # Whether the job's last output did.
    recovered: bool  # It was started again after an assert, and succeeded.
    aborted_unheard: bool  # Only its batches can tell whether it asserted.

    @property
    def asserted(self) -> bool:
        return _shows_an_assert(self.diagnosis)


@contextlib.contextmanager
def run_job(command: Sequence[str], place: Path | None, batches: int, warn: Callable[[str], None]) -> Iterator[Ending]:
    """Inside the block the job has ended, and what it has left running can still print."""
    clear_temp_folder(only_expired=True)
    folder = _prepare(command, place, warn)
    output, relay, rings = OutputScan(), Relay(), Rings(folder)
    program = os.path.basename(command[0])
    submits = program == "sbatch"

    def see(lines: bytes) -> None:
        nonlocal submits
        output.see(lines)
        rings.see(lines)
        submits = submits or (b"Submitted batch" in lines and bool(_SUBMITTED.search(lines)))

    out, err = open_channels(see)
    channels = {out, err}
    with relay.listening(command):
        try:
            status = _follow(command, _environment(folder, batches, err), out, err, relay, rings)
        except InputError:
            _discard(folder)
            raise
        for channel in channels:
            channel.drain()
        with contextlib.suppress(OSError):
            rings.prune(job_is_over=True)
        unheard, rank = rings.evidence()
        if unheard:
            output.overhear(unheard)
        diagnosis, log = output.finish()
        if status and output.failure:
            warn(f"the job's output was not read, because of an internal error ({output.failure!r})")
        is_wanted = _might_have_asserted(status, diagnosis, rings) and not relay.was_asked_to_stop
        # A launcher may hide the status. Without a kernel's own line, though, words in a healthy log prove nothing.
        is_proved = bool(status or rings.has_proof or (diagnosis and diagnosis.assert_lines))
        diagnosis = diagnosis if diagnosis and diagnosis.findings and is_proved else None
        is_wanted |= _shows_an_assert(diagnosis)
        kept = folder if folder and is_wanted and recording.rings_in(folder) else None
        if not (folder and recording.rings_in(folder)) and (submits or program in RUNS_ELSEWHERE):
            where = "inside the batch script" if submits else "inside the command that it runs"
            warn(_ELSEWHERE.format("sbatch" if submits else program, where))
        if kept is None:
            _discard(folder)
        else:
            _keep(kept, diagnosis, Secrets(command).text(log.decode(errors="replace")), rank, rings)
    status = _counting_lost_output(status, channels, warn)
    aborted_unheard = rings.died_unheard and status not in _KILLED
    try:
        yield Ending(
            status,
            diagnosis,
            kept,
            relay.was_asked_to_stop,
            err.ends_a_line,
            rings.went_on and not status,
            aborted_unheard,
        )
    finally:
        for channel in channels:
            channel.hand_over()


def _environment(folder: str | None, batches: int, err: Channel) -> dict[str, str]:
    environment = dict(os.environ)
    if folder is not None:
        paths = [Layout(folder).site, *filter(None, [environment.get("PYTHONPATH")])]
        environment.update(PYTHONPATH=os.pathsep.join(paths), ASSERTDOC_BATCHES=str(batches))
        environment[ending.STDERR_VARIABLE] = ending.identity(err.for_the_job)
    return environment


def _follow(
    command: Sequence[str], environment: dict[str, str], out: Channel, err: Channel, relay: Relay, rings: Rings
) -> int:
    watchdog, channels = Watchdog(), {out, err}
    environment = {**environment, **watchdog.environment}
    try:
        job = subprocess.Popen(
            command, env=environment, stdout=out.for_the_job, stderr=err.for_the_job, close_fds=False
        )
    except OSError as error:
        watchdog.stand_down()
        raise InputError(f"cannot start {command[0]}: {error.strerror}") from None
    watchdog.watch(job.pid)
    for channel in channels:
        channel.start()
    while job.returncode is None:
        with contextlib.suppress(subprocess.TimeoutExpired):
            job.wait(_POLL_SECONDS)
        relay.pass_on(job)
        with contextlib.suppress(OSError):  # A network disk may be away for a while, and our end is the job's.
            rings.prune()
        for channel in channels:
            channel.follow_size()
    watchdog.stand_down()
    return job.returncode


def _counting_lost_output(status: int, channels: set[Channel], warn: Callable[[str], None]) -> int:
    """The job wrote to us and met no error, so its success would start the next stage on output that is not there."""
    lost = next((channel.lost for channel in channels if channel.lost), None)
    if lost is None:
        return status
    if not isinstance(lost, BrokenPipeError):
        warn(f"some of the job's output is lost: {lost.strerror}")
    return status or 1


def _prepare(command: Sequence[str], place: Path | None, warn: Callable[[str], None]) -> str | None:
    folder = None
    try:
        starts_other_nodes = "srun" in map(os.path.basename, command) or (
            os.environ.get("SLURM_JOB_NUM_NODES", "1") != "1" and not is_one_rank()
        )
        expires = place is None
        place = shared_folder() if expires and starts_other_nodes else place
        folder = recording.create(place, command, expires)
        if os.pathsep in os.path.splitdrive(folder)[1]:
            raise OSError(0, f"its path holds {os.pathsep!r}, so it cannot go on PYTHONPATH")
        injection.prepare_recorder(Layout(folder))
        leftovers.claim(Layout(folder))
    except OSError as error:
        warn(f"nothing is recorded, because {place or 'the temp folder'} cannot be used: {error.strerror}")
        _discard(folder)
        return None
    return folder


def _shows_an_assert(diagnosis: Diagnosis | None) -> bool:
    return diagnosis is not None and any(finding.device_assert for finding in diagnosis.findings)


def _might_have_asserted(status: int, diagnosis: Diagnosis | None, rings: Rings) -> bool:
    """The job failed, and nothing else explains why."""
    if not status or is_a_request_to_stop(status):
        return False
    if diagnosis is not None and diagnosis.findings:  # An assert on one rank is a timeout on the others.
        return diagnosis.findings[0].pattern == _TIMEOUT
    error = diagnosis and diagnosis.traceback and diagnosis.traceback.error
    return rings.may_hide_an_assert and not (error and ending.kind_of(error) == ending.OWN_ERROR)


def _keep(folder: str, diagnosis: Diagnosis | None, log: str, rank: int | None, rings: Rings) -> None:
    left_no_ring = rings.lacks_the_failed_process
    shutil.rmtree(Layout(folder).run, ignore_errors=True)
    if rank is None and diagnosis is not None:
        rank = diagnosis.findings[0].rank
    with contextlib.suppress(OSError):  # On a full disk, the rings are still worth having.
        Path(folder, ending.FIRST_ASSERT).unlink(missing_ok=True)
        recording.note_crash(folder, log.encode(), _shows_an_assert(diagnosis), rank, left_no_ring)


def take_off_the_node(folder: str) -> str:
    """Returns where a recording is now. Slurm may wipe a node's temp folder as soon as the job has ended."""
    if "SLURM_JOB_ID" not in os.environ or Path(folder).parent != Path(tempfile.gettempdir()).resolve():
        return folder
    copy = str(shared_folder() / os.path.basename(folder))
    try:
        shutil.copytree(folder, copy)
    except OSError:
        _discard(copy)
        return folder
    _discard(folder)
    return copy


def _discard(folder: str | None) -> None:
    if folder is not None:
        shutil.rmtree(folder, ignore_errors=True)
