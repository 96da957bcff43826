"""Gets a trial ready: its scratch folder, the probe's settings, and the strongest shield that the machine offers."""

import os
import shutil
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from assertdoc.common.probed_commands import HASH_SEED, VISIBLE_DEVICES, probed_command, probed_environment
from assertdoc.errors import InputError
from assertdoc.probe import libraries
from assertdoc.protocol.settings import Layout, Settings, ShieldKind
from assertdoc.replay import debugging, injection, job_folders, leftovers, slurm
from assertdoc.replay.job import Job, ShieldUnavailable
from assertdoc.replay.kept_folder import kept_folder
from assertdoc.replay.options import Options
from assertdoc.replay.plan import Plan
from assertdoc.replay.trial import Trial

# Into a file, Windows writes in a legacy encoding, and fails on the first character that it lacks.
_OUTPUT = {"PYTHONUNBUFFERED": "1", **({"PYTHONIOENCODING": "utf-8"} if os.name == "nt" else {})}


class NotSealed(InputError):
    """The shield does not cover native code here, and `only_if_sealed` was asked for."""


def make_scratch(options: Options) -> Layout:
    try:
        os.makedirs(options.scratch or os.curdir, exist_ok=True)
        layout = Layout(os.path.realpath(tempfile.mkdtemp(prefix="assertdoc-", dir=options.scratch)))
    except OSError as error:
        raise InputError(
            f"cannot make a scratch folder in {options.scratch or 'the temp folder'}: {error.strerror}"
        ) from error
    if os.pathsep in os.path.splitdrive(layout.root)[1]:  # It has to go on PATH and PYTHONPATH.
        os.rmdir(layout.root)
        raise InputError(f"the scratch folder's path cannot hold {os.pathsep!r}; choose another with --scratch")
    leftovers.claim(layout)
    return layout


def shielded_job(trial: Trial, options: Options, layout: Layout, stdin: int | None, maps: str) -> Job:
    """It has yet to start."""
    injection.prepare(layout)
    if options.on_gpu:
        Path(layout.real_gpus).touch()
    if trial.leaves_ports:
        Path(layout.leaves_ports).touch()
    settings = _settings(trial, options, layout, maps)
    if settings.pdb:
        debugging.prepare_pipes(layout)
    strongest_first: list[ShieldKind] = ["overlay", "landlock"] if sys.platform == "linux" else []
    strongest_first += ["sandbox-exec", "python"] if shutil.which("sandbox-exec") else ["python"]
    problem = "it needs macOS" if options.shield == "sandbox-exec" else "it needs Linux"
    for shield in strongest_first if options.shield == "auto" else (options.shield,):
        if shield not in (*strongest_first, "off"):
            break
        injection.shield_the_shell(layout, shield)
        plan = _plan(trial, options, replace(settings, shield=shield), layout)
        try:
            job = Job(plan, stdin)
        except ShieldUnavailable as error:
            problem = str(error)
            continue
        if not job.sealed and (unfit := _unfit_without_a_seal(plan, options, job)):
            job.stop()
            raise unfit
        return job
    if options.shield == "auto":
        raise InputError(f"no shield works on this machine, so the job was not started: {problem}")
    raise InputError(f"cannot use --shield {options.shield} here: {problem}")


def _settings(trial: Trial, options: Options, layout: Layout, maps: str) -> Settings:
    return Settings(
        records=layout.records,
        project=os.getcwd(),
        scratch=layout.root,
        way=trial.way,
        watch=trial.watch,
        keep_going=trial.keep_going,
        max_steps=trial.max_steps,
        stand_ins=trial.stand_ins,
        pdb=debugging.stops_in(trial, options),
        gpus=options.gpus,
        visible_devices=os.environ.get(VISIBLE_DEVICES),
        recording=options.recording.rings if options.recording else (),
        provide=options.provide,
        room=slurm.room(options),
        array_task=options.array_task,
        kept=str(kept_folder()),
        maps=maps,
        seed=options.seed or 0,
    )


def _plan(trial: Trial, options: Options, settings: Settings, layout: Layout) -> Plan:
    program, *arguments = trial.command
    command = slurm.local_command(trial.command, layout)
    command = command or probed_command([shutil.which(program) or program, *arguments], layout)
    variables = {**os.environ, **libraries.environment(), **_OUTPUT}
    if variables.get(HASH_SEED, "") in ("", "random"):  # All trials must go through sets of strings in the same order.
        variables[HASH_SEED] = str(settings.seed)
    if trial.threads:
        variables.setdefault("OMP_NUM_THREADS", str(trial.threads))
    environment = {**probed_environment(variables, layout), **injection.variables_for(layout, settings.shield)}
    files = {os.path.realpath(path): content for path, content in trial.files.items()}
    anchors, hooks = [], {}
    if settings.shield == "overlay":
        anchors = [*job_folders.mentioned_folders(trial.command), *map(os.path.dirname, files)]
        hooks = injection.site_hooks(layout, job_folders.site_folders(trial.command))
    return Plan(command, environment, settings, options.allow_reads, files, anchors, hooks)


def _unfit_without_a_seal(plan: Plan, options: Options, job: Job) -> InputError | None:
    from assertdoc.common.programs.judge import refusal

    if options.only_if_sealed:
        return NotSealed(job.gaps[-1])
    refused = job.shield != "off" and refusal(plan.command, plan.environment, plan.settings.project, plan.settings)
    if not refused:
        return None
    return InputError(
        f"this machine cannot confine other programs, and this is not known to be harmless: {refused}. Nothing was "
        "run. Do that step yourself and replay the Python command alone, or replay on a recent Linux"
    )
