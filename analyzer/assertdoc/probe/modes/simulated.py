"""The ways of running on the simulated GPU. Each of the later ones builds on a skim."""

from __future__ import annotations

from dataclasses import replace

from .. import gpu, libraries
from ..gpu import tags
from ..gpu.cpu_kernels import CpuKernels
from ..gpu.executor import SimulatedDevice
from ..gpu.refusals import Refusals
from ..loaders import Census, Listener
from ..pipeline import Probe, Stages
from ..recorder.moves import watch_moves
from ..recorder.playback import Playback
from ..sift.sifter import Sifter
from ..skim.marks import is_hollow
from ..skim.skimming import Skim, is_unremarkable
from .tracing import trace_origins


def full(probe: Probe) -> Stages:
    """Every op runs."""
    _simulate(probe)
    origins = trace_origins(probe, probe.patches, Census(probe.batches))
    return Stages(
        locate=tags.device_of,
        refuser=Refusals(probe, origins.maker_of),
        execute=SimulatedDevice(probe, CpuKernels(probe).execute).execute,
        observers=(origins.saw,),
        enrichers=(origins.enrich,),
    )


def skim(probe: Probe, *outer: Listener, source: Listener | None = None) -> Stages:
    """It skips the floating-point work on weights. The `outer` listeners come between it and the job."""
    _simulate(probe)
    skimming = Skim(probe, CpuKernels(probe).execute)
    libraries.tell("skim", skimming)
    listeners = *outer, Census(probe.batches), skimming.draws
    origins = trace_origins(
        probe, probe.patches, *listeners, source=source, unreadable=is_hollow, ignores=is_unremarkable
    )
    return Stages(
        locate=tags.device_of,
        refuser=Refusals(probe, origins.maker_of),
        can_judge=skimming.judge,
        execute=SimulatedDevice(probe, skimming.kernels.execute).execute,
        observers=(skimming.stand_ins.saw, origins.saw),
        enrichers=(origins.enrich, skimming.draws.enrich),
    )


def sift(probe: Probe) -> Stages:
    """It runs only the batches that might fail a check."""
    sifter = Sifter(probe, unreadable=is_hollow)
    skimmed = skim(probe, sifter)
    libraries.tell("sift", sifter)
    return replace(
        skimmed,
        can_judge=lambda check: sifter.judged(check) if skimmed.can_judge(check) else sifter.unjudged(check),
        observers=(*skimmed.observers, sifter.saw),
        at_a_fault=sifter.mark_as_faulted,
        enrichers=(*skimmed.enrichers, sifter.enrich),
    )


def playback(probe: Probe) -> Stages:
    """It is fed the batches of a crashed run."""
    playing = Playback(probe)
    skimmed = skim(probe, source=playing)
    watch_moves(probe.patches, lambda: True, playing.moving)
    libraries.tell("playback", playing)
    return replace(skimmed, enrichers=(*skimmed.enrichers, playing.enrich))


def _simulate(probe: Probe) -> None:
    gpu.simulate(probe)
    libraries.tell("simulate", probe)
