"""Keep the probe in the processes that the job starts, whatever environment and options it gives them."""

from __future__ import annotations

import inspect
import os
from collections.abc import Mapping
from typing import Any

from ...common.probed_commands import HASH_SEED, probed_command, probed_environment
from ...protocol.messages import Ended
from ...protocol.settings import Layout
from ..patching import SOME, AnyFunction, Patches
from .replay_sink import ReplaySink


def follow_children(patches: Patches, layout: Layout, sink: ReplaySink, forced: Mapping[str, str]) -> None:
    """Each child gets the `forced` variables, and hashes strings as this process does unless it is told otherwise."""
    inherited = {HASH_SEED: os.environ[HASH_SEED]} if HASH_SEED in os.environ else {}

    def command(argv: Any) -> Any:
        if not isinstance(argv, (list, tuple)):
            return argv
        words = [os.fsdecode(word) for word in argv]
        probed = probed_command(words, layout)
        return argv if probed == words else probed

    def environment(given: Any) -> dict[str, str]:
        items = (os.environ if given is None else given).items()
        decoded = {os.fsdecode(name): os.fsdecode(value) for name, value in items}
        return probed_environment({**inherited, **decoded, **forced}, layout)

    @patches.wrap("subprocess:Popen", "_execute_child")
    def execute_child(original: AnyFunction, /, *args: Any, **kwargs: Any) -> Any:
        call = inspect.signature(original).bind(*args, **kwargs)
        call.arguments.update(args=command(call.arguments["args"]), env=environment(call.arguments["env"]))
        return original(*call.args, **call.kwargs)

    @patches.wrap("multiprocessing.util", "spawnv_passfds")
    def spawn_worker(original: AnyFunction, path: Any, args: Any, passfds: Any) -> Any:
        restore_environment()
        return original(path, command(args), passfds)

    def restore_environment() -> None:
        """For calls that pass on the C environment, which the job may have changed through `os.environ`."""
        for name, value in environment(None).items():
            if name != "CUDA_VISIBLE_DEVICES" and os.environ.get(name) != value:
                os.putenv(name, value)

    execve = os.execve

    @patches.wrap("os", "execv", "execve")
    def probed_exec(original: AnyFunction, path: Any, argv: Any, env: Any = None) -> Any:
        if isinstance(path, int) or os.access(path, os.X_OK):
            sink.record(Ended(None))  # No exit handler will run.
        execve(path, command(argv), environment(env))

    @patches.wrap("os", "system")
    def system(original: AnyFunction, command: Any) -> Any:
        restore_environment()
        return original(command)

    @patches.wrap("os", "posix_spawn", "posix_spawnp", releases=SOME)
    def posix_spawn(original: AnyFunction, path: Any, argv: Any, env: Any, **options: Any) -> Any:
        return original(path, command(argv), environment(env), **options)
