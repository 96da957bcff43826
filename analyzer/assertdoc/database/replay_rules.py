"""Reads patterns/replay/: the causes and fixes of a replayed fault, and the reproducer for each op."""

import functools
from collections.abc import Mapping
from typing import NamedTuple

from assertdoc.database.loading import built_in_folder
from assertdoc.database.table import Table
from assertdoc.database.vocabulary import Expression


class ReplayRule(NamedTuple):
    id: str
    cause: str
    why: str
    fix: str
    when: tuple[str, ...] = ()
    unless: tuple[str, ...] = ()
    names: Expression | None = None
    next: str = "pdb"  # Or "keep-going".


class Reproducer(NamedTuple):
    code: str
    cpu: bool = True  # Whether the CPU makes this check too.


@functools.cache
def replay_rules() -> tuple[ReplayRule, ...]:
    return tuple(table.build(ReplayRule) for table in _file().tables("rules"))


@functools.cache
def replay_phrases() -> Mapping[str, str]:
    """Parts of sentences, which are left out when the fault lacks one of their values."""
    return {table.allow("id text").text("id"): table.get("text", "") for table in _file().tables("phrases")}


@functools.cache
def _file() -> Table:
    return Table.read(built_in_folder() / "replay" / "rules.toml").allow("rules phrases")


@functools.cache
def reproducers() -> Mapping[str, Reproducer]:
    file = Table.read(built_in_folder() / "replay" / "reproducers.toml")
    return {op: table.build(Reproducer) for op, table in file.named_tables()}
