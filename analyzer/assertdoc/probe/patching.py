"""The one way to replace an attribute. No torch here."""

from __future__ import annotations

import contextlib
import functools
import inspect
import re
import sys
import types
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from ..protocol.facts import Substitution
from .import_hooks import after_import
from .mistakes import leaving

AnyFunction = Callable[..., Any]
Function = TypeVar("Function", bound=AnyFunction)

_ABSENT: Any = object()


class Releases(NamedTuple):
    """The releases of a package that are known to have a target. A patch applies wherever its target exists."""

    since: str = "0"
    before: str = "9999"

    def include(self, package: str) -> bool:
        version = getattr(sys.modules.get(package), "__version__", sys.version)  # The standard library has none.
        return release(self.since) <= release(str(version)) < release(self.before)


ALL = Releases()
SOME = Releases(before="0")  # The platform or the build decides.


def release(version: str) -> tuple[int, ...]:
    return tuple(int(number) for number in re.findall(r"\d+", version)[:2])


@dataclass
class Patch:
    # Separated by spaces, each as "module" or "module:Class". The first defines the name; the others re-export it.
    owners: str
    name: str
    make: Callable[[Any], Any]  # From the original to its replacement.
    releases: Releases = ALL
    handler: Any = None  # The function that receives the original's arguments, for comparing signatures.
    adds: bool = False
    original: Any = None

    @property
    def module(self) -> str:
        return self.owners.split()[0].partition(":")[0]

    @property
    def target(self) -> str:
        return f"{self.owners.split()[0].replace(':', '.')}.{self.name}"


class Patches(contextlib.ExitStack):
    """A table of patches. Each is applied when the job imports its module, and `close` undoes them all."""

    def __init__(self, on_missing: Callable[[Substitution], None]) -> None:
        super().__init__()
        self.declared: list[Patch] = []
        self._on_missing = on_missing

    def wrap(self, owners: str, *names: str, releases: Releases = ALL) -> Callable[[Function], Function]:
        """The decorated function is called in place of each name, and receives the original first."""

        def decorate(wrapper: Function) -> Function:
            for name in names:
                make = functools.partial(around, wrapper=wrapper)
                self.declare(Patch(owners, name, make, releases, functools.partial(wrapper, None)))
            return wrapper

        return decorate

    def replace(self, owners: str, values: Mapping[str, object], releases: Releases = ALL) -> None:
        for name, value in values.items():
            self.declare(Patch(owners, name, functools.partial(_passing_for, value=value), releases, value))

    def rebuild(self, owners: str, names: Iterable[str], make: Callable[[Any], Any], releases: Releases = ALL) -> None:
        """For a replacement that is not a plain function: `make` builds it from the original."""
        for name in names:
            self.declare(Patch(owners, name, make, releases))

    def add(self, owners: str, values: Mapping[str, object]) -> None:
        """For names that the owner may lack."""
        for name, value in values.items():
            self.declare(Patch(owners, name, returning(value), adds=True))

    def declare(self, patch: Patch) -> None:
        self.declared.append(patch)
        self.callback(after_import(patch.module, lambda _: self._apply(patch)))

    def _apply(self, patch: Patch) -> None:
        home, *others = map(find_owner, patch.owners.split())
        found = inspect.getattr_static(home, patch.name, None)
        if isinstance(found, types.ClassMethodDescriptorType):  # A class method written in C.
            found = classmethod(found)
        patch.original = found.__func__ if isinstance(found, classmethod) else getattr(home, patch.name, _ABSENT)
        if home is None or (patch.original is _ABSENT and not patch.adds):
            patch.original = None
            if patch.releases.include(patch.module.partition(".")[0]):
                text = f"This release has no {patch.target}, which assertdoc expected to replace."
                self._on_missing(Substitution(f"missing:{patch.target}", text))
            return
        value = patch.make(patch.original)
        if isinstance(found, (staticmethod, classmethod)):
            value = type(found)(value)
        for owner in (home, *(other for other in others if hasattr(other, patch.name))):
            previous = vars(owner).get(patch.name, _ABSENT)
            setattr(owner, patch.name, value)
            self.callback(_restore, owner, patch.name, value, previous)


def find_owner(owner: str) -> Any:
    module, _, path = owner.partition(":")
    found = sys.modules.get(module)
    for name in filter(None, path.split(".")):
        found = getattr(found, name, None)
    return found


def _restore(owner: object, name: str, installed: object, previous: object) -> None:
    if vars(owner).get(name) is not installed:
        return  # Someone has built on it since.
    if previous is _ABSENT:
        delattr(owner, name)
    else:
        setattr(owner, name, previous)


def around(original: AnyFunction, wrapper: AnyFunction) -> AnyFunction:
    """A function that passes for `original`, and calls `wrapper` with the original first."""

    @functools.wraps(original, updated=() if isinstance(original, type) else functools.WRAPPER_UPDATES)
    def replacement(*args: Any, **kwargs: Any) -> Any:
        try:
            return wrapper(original, *args, **kwargs)
        except Exception as error:
            leaving(error)
            raise

    return replacement


def _passing_for(original: Any, value: Any) -> Any:
    """Dynamo, when imported, expects each of torch's functions to be distinct and to keep its attributes."""
    if not inspect.isfunction(value) or hasattr(value, "__wrapped__"):
        return value
    return around(original, lambda _, /, *args, **kwargs: value(*args, **kwargs))


def returning(value: object) -> AnyFunction:
    return lambda *args, **kwargs: value


do_nothing = returning(None)


class LikeBuiltin:
    """Passes for `original`. Like a built-in, and unlike a function, it does not become a method inside a class."""

    def __init__(self, original: AnyFunction, module: str) -> None:
        functools.update_wrapper(self, original, updated=())  # type: ignore[arg-type]
        self.original, self.__module__, self.__qualname__ = original, module, original.__name__

    def __reduce__(self) -> str:
        return self.__qualname__  # Pickle looks for this name in `module`.
