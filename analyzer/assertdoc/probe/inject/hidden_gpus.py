"""Hide the real GPUs from native code, while the job keeps seeing the CUDA_VISIBLE_DEVICES that it chose."""

from __future__ import annotations

import os
from typing import Any

from ...common.probed_commands import NO_DEVICES, VISIBLE_DEVICES, WANTED_DEVICES, count_devices
from ...protocol.settings import Settings
from ..patching import AnyFunction, Patches


def hide_real_gpus(patches: Patches, settings: Settings) -> None:
    """`os.environ` is a copy; the driver reads the C environment, which only `putenv` and `unsetenv` change."""
    forced = settings.gpus
    putenv = os.putenv

    @patches.wrap("os", "putenv", "unsetenv")
    def change(original: AnyFunction, name: Any, /, *value: Any) -> None:
        if os.fsdecode(name) != VISIBLE_DEVICES:
            original(name, *value)
            return
        wanted = os.environ[WANTED_DEVICES] = os.fsdecode(value[0]) if value else ""
        settings.gpus = forced or count_devices(wanted)
        putenv(VISIBLE_DEVICES, NO_DEVICES)

    given = os.environ.get(VISIBLE_DEVICES, "")
    wanted = os.environ.get(WANTED_DEVICES, "") if given in ("", NO_DEVICES) else given
    os.environ[VISIBLE_DEVICES] = wanted
    if not wanted:
        del os.environ[VISIBLE_DEVICES]  # Scripts take an empty value to mean "use the CPU".
