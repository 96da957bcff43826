"""Every trait that the code can give, or that a rule asks for, has a meaning for the reference."""

import ast
import inspect

from assertdoc.database.replay_rules import replay_rules
from assertdoc.inquiry import data_traits, fault_traits
from assertdoc.inquiry.trait_meanings import MEANINGS


def stem(trait):
    """`op:` for `op:NAME` and for `op:embedding`."""
    return "".join(trait.partition(":")[:2])


def spelt(key):
    if isinstance(key, ast.IfExp):
        return spelt(key.body) | spelt(key.orelse)
    return {stem((key.values[0] if isinstance(key, ast.JoinedStr) else key).value)}


def keys_in(module):
    """Those that are stored in `traits`, or returned by a function called `..._traits`."""
    for node in ast.walk(ast.parse(inspect.getsource(module))):
        tables = []
        match node:
            case ast.Subscript(value=ast.Name("traits")):
                yield node.slice
            case ast.Assign(targets=[ast.Name("traits")]) | ast.AugAssign(target=ast.Name("traits")):
                tables = [node.value]
            case ast.FunctionDef() if node.name.endswith("_traits"):
                tables = [each.value for each in ast.walk(node) if isinstance(each, ast.Return)]
        yield from (key for table in tables if isinstance(table, ast.Dict) for key in table.keys)


EXPLAINED = {stem(trait) for group in MEANINGS.values() for trait in group}


def test_the_meanings_are_those_of_the_traits_in_the_code():
    given = {trait for module in (fault_traits, data_traits) for key in keys_in(module) for trait in spelt(key)}
    assert given == EXPLAINED


def test_rules_ask_only_for_traits_that_exist():
    assert {stem(trait) for rule in replay_rules() for trait in rule.when + rule.unless} <= EXPLAINED
