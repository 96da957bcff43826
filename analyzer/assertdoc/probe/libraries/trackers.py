"""Experiment trackers that would wait, or retry without end, for a server that the shield keeps from them."""

from __future__ import annotations

import errno
import functools
import os
from typing import Any

from ...protocol.gate import StopKind
from ..import_hooks import before_import
from ..patching import SOME, AnyFunction, Patches, do_nothing, returning
from ..shield.gate import Gate

ENVIRONMENT = {
    "WANDB_MODE": "disabled",
    "CLEARML_OFFLINE_MODE": "1",
    "COMET_AUTO_LOG_DISABLE": "1",
    "COMET_START_ONLINE": "0",
    "NEPTUNE_MODE": "debug",
    "SWANLAB_MODE": "disabled",
}


def route_requests(patches: Patches, gate: Gate) -> None:
    """A tracker that is switched off answers no reads either, and the job is not to blame for that."""

    def noting(tracker: str, original: AnyFunction, /, *args: Any, **kwargs: Any) -> Any:
        gate.stopped(StopKind.REQUEST, f"the {tracker} server")
        return original(*args, **kwargs)

    @patches.wrap("wandb", "init")
    def init(original: AnyFunction, /, *args: Any, **kwargs: Any) -> Any:
        """Its native helper would do the talking."""
        return noting("W&B", original, *args, **{**kwargs, "mode": "disabled"})

    @patches.wrap("wandb", "agent", releases=SOME)
    def agent(original: AnyFunction, /, *args: Any, **kwargs: Any) -> None:
        noting("W&B", do_nothing)
        raise PermissionError(
            errno.EACCES, "wandb.agent would take a run off the real sweep. Replay the failed run's own command."
        )

    patches.replace("wandb", {"sweep": returning("replay")}, SOME)
    patches.replace("clearml:Task", {"set_offline": do_nothing}, SOME)
    before_import("clearml", lambda _: os.environ.update(CLEARML_OFFLINE_MODE="1"))
    patches.wrap("clearml:Task", "__init__")(functools.partial(noting, "ClearML"))
    patches.wrap("neptune:Run", "__init__", releases=SOME)(functools.partial(noting, "Neptune"))
