"""What happens in each Python process of the job before its own first line."""

from __future__ import annotations

import os
import sys
import traceback
from functools import partial
from typing import Any

from ...protocol.facts import Undecided
from ...protocol.messages import Started, TorchLoaded
from ...protocol.reasons import Reason
from ...protocol.serving import Request
from ...protocol.settings import GUARD_ROLE, RAISES, STANDS_ASIDE, Layout, Settings
from ...protocol.survey import Survey
from ...protocol.way import Way
from .. import libraries
from ..download_cache import Kept, keep_torch_downloads
from ..equivalents.importing import FINDER
from ..import_hooks import after_import, before_import
from ..inject.children import follow_children
from ..inject.endings import Endings
from ..inject.exceptions import watch_caught_errors
from ..inject.garbage_collection import collect_rarely_while_importing, leave_garbage_at_exit
from ..inject.hidden_gpus import hide_real_gpus
from ..inject.replay_sink import ReplaySink
from ..inject.seeds import fix_seeds
from ..inject.slurm_ranks import fit_ranks
from ..patching import Patches
from ..shield.gate import Gate
from ..shield.install import allow_moves_between_overlays, install_portable_shield
from ..shield.native_paths import BUILT_IN
from ..shield.signals import guard_signals, restart_filtered_calls
from ..shield.sockets import install_network_shield, relay_connections
from ..shield.web import route_clients
from ..survey.expressions import EXPRESSIONS

_started = False


def start(layout: Layout) -> None:
    """Safe to call twice: a process can meet both the site hook and the sitecustomize."""
    global _started
    if _started:
        return
    _started = True
    collect_rarely_while_importing()
    settings = Settings.load(layout.settings)
    if settings.supervisor and os.getppid() == settings.supervisor:
        leave_garbage_at_exit()
    sink = ReplaySink(settings)
    try:
        sink.record(Started(tuple(getattr(sys, "argv", ()))))
        patches, no_uploads = Patches(sink.substituted), libraries.environment()
        if settings.shield != "off":
            _shield_the_network_and_processes(patches, settings, sink)
        if settings.shield == "overlay":
            allow_moves_between_overlays(patches)
        elif settings.shield != "off":
            install_portable_shield(patches, layout, (*BUILT_IN, *libraries.path_arguments()), sink.substituted)
        if settings.shield != "off":  # Otherwise the job fills its own caches.
            for keep in (keep_torch_downloads, *libraries.before_torch("keep")):
                keep(patches, Kept(settings, sink))
        fit_ranks(patches, sink)
        sink.requests.watch(patches, settings.asks(Request))
        os.environ.update(no_uploads, CUDA_LAUNCH_BLOCKING="1")
        os.environ[GUARD_ROLE] = STANDS_ASIDE if settings.keep_going or settings.pdb else RAISES
        if settings.way is not Way.GPU:
            hide_real_gpus(patches, settings)
            FINDER.watch(libraries.PROVIDED, patches, settings, sink)
        draw = fix_seeds(patches, settings)
        for seed in libraries.before_torch("seed"):
            seed(patches, draw)
        follow_children(patches, layout, sink, no_uploads)
        Endings(sink, settings.project).watch(patches)
        watch_caught_errors(patches, sink, settings.project)
        if (survey := settings.asks(Survey)) is not None:
            EXPRESSIONS.start(survey, sink, settings.project)
        before_import("torch", lambda _: sink.record(TorchLoaded("")))
        after_import("torch", lambda torch: _activate(torch, settings, sink))
    except Exception as error:
        _fail(sink, error)  # Python would print it and run the job unprotected.


def _shield_the_network_and_processes(patches: Patches, settings: Settings, sink: ReplaySink) -> None:
    gate = Gate(settings.gate)
    is_filtered = settings.sealed and settings.shield != "sandbox-exec"  # Which refuses, but does not say what.
    if settings.shield == "sandbox-exec":
        relay_connections(patches, gate)
    install_network_shield(patches, gate, is_filtered)
    for route_requests in (route_clients, *libraries.before_torch("route_requests")):
        route_requests(patches, gate)
    if is_filtered:
        restart_filtered_calls(patches)
        return
    from ..shield.child_programs import raise_in_the_job, refuse_unknown_programs
    from ..shield.native_clients import guard_native_clients

    guard_signals(patches, gate)
    guard_native_clients(patches, gate)
    if not settings.sealed:
        refuse_unknown_programs(patches, settings, partial(raise_in_the_job, settings.project, gate, sink))


def _activate(torch: Any, settings: Settings, sink: ReplaySink) -> None:
    try:
        sink.record(TorchLoaded(str(torch.__version__)))
        from .activate import activate

        activate(settings, sink)
    except Exception as error:
        _fail(sink, error)


def _fail(sink: ReplaySink, error: Exception) -> None:
    traceback.print_exc()
    sink.give_up(Undecided(Reason.PROBE_FAILURE, f"{type(error).__name__} while starting the probe: {error}"))
