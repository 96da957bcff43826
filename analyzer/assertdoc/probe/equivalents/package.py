"""What a library's file declares: which of its names have equivalents."""

from __future__ import annotations

import contextlib
import fnmatch
import functools
import importlib
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any, NoReturn, TypeVar

from torch import Tensor

from ...protocol.reasons import Reason
from ..patching import AnyFunction, around
from ..pipeline import Probe, thread
from .fallbacks import callers, fallback_of
from .importing import FINDER

Value = TypeVar("Value")


class Package:
    probe: Probe

    def __init__(self, title: str, version: str) -> None:
        """`version` is the release whose interface the equivalents follow."""
        self.title, self.version = title, version
        self._always: dict[str, dict[str, Any]] = {}
        self._if_absent: dict[str, dict[str, Any]] = {}

    def replaces(self, modules: str, *aliases: str) -> Callable[[Value], Value]:
        """The decorated function or class takes the place of its namesake in each module, installed or not."""
        return functools.partial(self._declare, self._always, modules, aliases)

    def supplies(self, modules: str, *aliases: str) -> Callable[[Value], Value]:
        """For what an installed package does well enough by itself. An alias may hold a `*`."""
        return functools.partial(self._declare, self._if_absent, modules, aliases)

    def _declare(self, table: dict[str, dict[str, Any]], modules: str, names: tuple[str, ...], value: Any) -> Any:
        for module in modules.split():
            table.setdefault(module, {}).update(dict.fromkeys(names or (value.__name__,), value))
        return value

    def install(self, probe: Probe) -> None:
        self.probe = probe
        for module, values in self._always.items():
            values.update({name: self._exported(module, name, value) for name, value in values.items()})
            probe.patches.add(module, values)
        for module in (*self._always, *self._if_absent):
            parts = module.split(".")
            FINDER.modules.update(".".join(parts[: end + 1]) for end in range(len(parts)))
            FINDER.fillers[parts[0]], FINDER.versions[parts[0]] = self._fill, self.version
        FINDER.watch(FINDER.fillers, probe.patches, probe.settings, probe.sink)

    def note(self) -> None:
        self.probe.note(self.title, f"Plain torch ops took the place of {self.title}'s kernels.")

    def lacks(self, what: str) -> NoReturn:
        self.probe.give_up(Reason.CUDA_ONLY_EXTENSION, f"{self.title} ({what} has no equivalent here)")

    def refuse(self, function: str, **options: object) -> None:
        """For arguments that an equivalent does not honour. None, False and 0 mean that one is not in use."""
        for name, value in options.items():
            if isinstance(value, Tensor) or value:
                self.lacks(f"{function} with {name}")

    def unchecked(self, consequence: str) -> contextlib.AbstractContextManager[None]:
        """Torch asserts on bad input to the ops in here. The library's own kernel does what `consequence` says."""
        return thread.setting("instead", f"{self.title} {consequence}")

    def _exported(self, module: str, name: str, value: Any) -> Any:
        """A function gets the library's name for it, by which pickle finds it when a model holds it."""
        if isinstance(value, type):
            return value

        def noted(original: AnyFunction, /, *args: Any, **kwargs: Any) -> Any:
            self.note()
            return original(*args, **kwargs)

        function = around(value, noted)
        function.__module__, function.__name__, function.__qualname__ = module, name, name
        return function

    def _fill(self, module: ModuleType) -> None:
        self.note()
        name = module.__name__
        values = {**self._if_absent.get(name, {}), **self._always.get(name, {})}
        for child in FINDER.modules.intersection(f"{name}.{each}" for each in values):
            importlib.import_module(child)  # Later, it would take the place of the function of the same name.
        missing = functools.partial(self._missing, name)
        vars(module).update(values, __version__=self.version, __getattr__=missing)

    def _missing(self, module: str, name: str) -> Any:
        path = f"{module}.{name}"
        if path in FINDER.modules:
            return importlib.import_module(path)
        for pattern, value in self._if_absent.get(module, {}).items():
            if fnmatch.fnmatchcase(name, pattern):
                return value
        caller = next(callers(sys._getframe()))
        # A name that is not in the caller's code comes from `getattr` or `hasattr`, which only ask.
        if name.startswith("__") or name not in caller.f_code.co_names or fallback_of(caller) is not None:
            raise AttributeError(f"module {module!r} has no attribute {name!r}")
        return _placeholder(self, path)


def _placeholder(package: Package, path: str) -> type:
    """It can be imported, named in a type check and subclassed. Using it ends the replay."""

    class Placeholder(type):
        def __call__(cls, *args: object, **kwargs: object) -> NoReturn:
            package.lacks(path)

        def __getattr__(cls, name: str) -> type:
            if name.startswith("__"):
                raise AttributeError(name)
            return _placeholder(package, f"{path}.{name}")

    return Placeholder(path.rpartition(".")[2], (), {})
