"""`assertdoc replay`."""

from enum import Enum
from pathlib import Path
from typing import Annotated

import typer

from assertdoc.cli.output import Format, check_distinct, check_writable, files_named_in, mask_secrets_of
from assertdoc.cli.shared_options import FormatOption, OutputOption
from assertdoc.errors import InputError
from assertdoc.protocol.way import Way


class DeviceChoice(str, Enum):
    cpu = "cpu"
    cuda = "cuda"


class ShieldChoice(str, Enum):
    auto = "auto"
    overlay = "overlay"
    landlock = "landlock"
    sandbox_exec = "sandbox-exec"
    python = "python"


def replay(
    command: Annotated[list[str], typer.Argument(metavar="-- COMMAND...", help="The job, as you would start it.")],
    log: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The failed run's log, to tell whether this is the same fault.")
    ] = None,
    save_patch: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the first fix there, for `git apply`.")
    ] = None,
    keep_going: Annotated[
        bool, typer.Option("--keep-going", help="Go on past faults, and list every bad sample.")
    ] = False,
    timeout: Annotated[float | None, typer.Option(min=0, metavar="SECONDS", help="Give up after this long.")] = None,
    fix_time: Annotated[
        float | None, typer.Option(min=0, metavar="SECONDS", help="Time to find a fix and try it. 0 skips that.")
    ] = None,
    verbose: Annotated[
        bool, typer.Option("--verbose", "-v", help="Show the job's output, the whole stack and what was simulated.")
    ] = False,
    pdb: Annotated[bool, typer.Option("--pdb", help="Open a debugger on the faulty line.")] = False,
    report: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write the result there, as JSON.")] = None,
    format: FormatOption = Format.terminal,
    output: OutputOption = None,
    save_repro: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Save a short script there that fails in the same op.")
    ] = None,
    full: Annotated[bool, typer.Option("--full", help="Run all the maths, however long that takes.")] = False,
    sift: Annotated[
        bool, typer.Option("--sift", help="Like --skim, but run only the checks on most batches: finds a late bad id.")
    ] = False,
    skim: Annotated[
        bool, typer.Option("--skim", help="Skip the maths on weights: finds bad ids and labels in big jobs, not NaN.")
    ] = False,
    allow_unjudged: Annotated[
        bool, typer.Option("--allow-unjudged", help="Exit with 0 if the only doubt is the work that was skipped.")
    ] = False,
    device: Annotated[
        DeviceChoice, typer.Option(help="With cuda, run on the real GPU: for late NaNs and CUDA-only kernels.")
    ] = DeviceChoice.cpu,
    recording: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Check only the batches that `assertdoc run` kept of a crash.")
    ] = None,
    max_steps: Annotated[int | None, typer.Option(min=1, metavar="N", help="Give up after this many steps.")] = None,
    seed: Annotated[int | None, typer.Option(metavar="N", help="For what the job leaves unseeded.")] = None,
    gpus: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="GPUs to simulate, if not as CUDA_VISIBLE_DEVICES says.")
    ] = None,
    array_task: Annotated[
        int | None, typer.Option(min=0, metavar="N", help="The task of a Slurm array job to run, if not the first.")
    ] = None,
    provide: Annotated[
        list[str] | None, typer.Option(metavar="PACKAGE", help="Let a CUDA-only package pass for installed.")
    ] = None,
    allow_reads: Annotated[
        list[str] | None, typer.Option(metavar="HOST[:PORT]", help="Open a server at which the job only reads.")
    ] = None,
    allow_writes: Annotated[
        bool,
        typer.Option(
            "--allow-writes", help="Switch the shield off: the job runs once, in full, and its writes are real."
        ),
    ] = False,
    shield: Annotated[ShieldChoice, typer.Option(help="How to keep writes from your files.")] = ShieldChoice.auto,
    scratch: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Where the job's writes go, if not the temp folder.")
    ] = None,
) -> None:
    """Run a CUDA job on the CPU, and stop at the line that would assert.

    Exit status: 0 clean, 1 a fault or the job's own error, 3 inconclusive.
    """
    from assertdoc.cli.inputs import diagnose_files
    from assertdoc.cli.replay_answer import Answer, write_patch, write_reproducer
    from assertdoc.cli.replay_progress import run_with_progress
    from assertdoc.database.loading import load_configured
    from assertdoc.explain.diagnosis.ways import favoured_by
    from assertdoc.explain.logs.log_paths import expand
    from assertdoc.replay.options import Options
    from assertdoc.replay.recording import open_recording
    from assertdoc.report.replay.as_json import replay_json
    from assertdoc.report.replay.reproducer import check_folder
    from assertdoc.report.replay.screen import replay_document

    mask_secrets_of(command)
    if allow_writes and shield is not ShieldChoice.auto:
        raise InputError("--allow-writes leaves your files unprotected, so it cannot go with --shield")
    if sift and recording is not None:
        raise InputError("--recording plays a few batches and --sift reads all the data; leave out one of them")
    if full and (skim or sift or recording is not None):
        raise InputError("--full runs all the maths, which --skim, --sift and --recording leave out; ask for one")
    way = Way.asked_for(full=full, skim=skim, sift=sift)
    if device is DeviceChoice.cuda and way.skims:
        raise InputError(f"{way.flag} skips the maths so that no GPU is needed; leave out either it or --device cuda")
    way = Way.GPU if device is DeviceChoice.cuda else way
    if allow_unjudged and way in (Way.FULL, Way.GPU):
        raise InputError(f"--allow-unjudged cannot go with {way.flag}, which makes every check")
    if keep_going and pdb:
        raise InputError("--pdb stops at the first fault, so it cannot go with --keep-going")
    check_distinct({"--save-patch": save_patch, "--report": report, "--output": output})
    if save_repro is not None:
        check_folder(save_repro)
    recorded = None if recording is None else open_recording(recording, command)
    crash = log or (recorded and recorded.log)
    logs, problems = expand([str(crash)] if crash else [])
    for destination in (report, output, save_patch):
        check_writable(destination, [*files_named_in(command), *(file.path for file in logs)])
    diagnosis = diagnose_files(logs, problems, load_configured()) if crash else None
    options = Options(
        gpus=gpus,
        max_steps=max_steps,
        timeout=timeout,
        pdb=pdb,
        shield="off" if allow_writes else shield.value,
        scratch=None if scratch is None else str(scratch),
        way=way,
        allow_unjudged=allow_unjudged,
        keep_going=keep_going,
        recording=recorded,
        provide=tuple(name.replace("-", "_") for name in provide or ()),
        array_task=array_task,
        seed=seed,
        allow_reads=tuple(allow_reads or ()),
        favours=favoured_by(diagnosis),
        fix_seconds=fix_time,
    )
    answer = Answer(format, output, report, diagnosis)
    result = run_with_progress(command, options, verbose, answer.begin)
    saved = None if save_repro is None else write_reproducer(result, save_repro)
    answer.finish(replay_document(result, verbose, diagnosis, saved), replay_json(result, diagnosis, saved))
    if save_patch is not None:
        write_patch(result, save_patch)
    raise typer.Exit(result.exit_code)
