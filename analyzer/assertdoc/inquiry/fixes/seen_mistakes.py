"""Mistakes that the survey sees directly: a layer that is never called, a list with a stray entry, an old file."""

import ast
import functools
import os
import re
import shlex
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from assertdoc.inquiry.fixes.data_flow import destination, key_of, option_names
from assertdoc.inquiry.fixes.ideas import Idea, Support, place_of, say
from assertdoc.inquiry.fixes.limit_settings import Change
from assertdoc.inquiry.fixes.project_code import arguments_of, called_name, calls_in, subject_of
from assertdoc.inquiry.fixes.survey_facts import Case
from assertdoc.replay.fix_result import Place

_MOST_STALE = 8
_SAVES = re.compile(r"dump|save\w*|write\w*|tofile|to_(csv|json|parquet|pickle)")
_WRITING_MODE = re.compile(r"'[wx][bt+]*'")
_READS = re.compile(rb"read|load|for .* in open")
_JUNK = re.compile(r"(?i)^(\.\w|__(macosx|pycache__)$|@eadir$|\$recycle|lost\+found$)|\.(db|ini|txt|csv|json|zip|md)$")


def seen_mistakes(case: Case) -> Iterator[Idea]:
    for look in (_added_token, _idle_head, _relabelled_head, _junk_class):
        yield from (replace(idea, support=Support.SEEN) for idea in look(case))
    yield from _skipped_output_layer(case)
    yield from _stale_file(case)


def _added_token(case: Case) -> Iterator[Idea]:
    token, code = case.fault.data and case.fault.data.token, case.code
    if not token or not token.added or case.rule is None:
        return
    if token.models_own:
        yield Idea((), case.rule.fix, Place(token.added_by))
        return
    names = [node for node in case.flow.seen if isinstance(node, ast.Name)]
    tokenizers = [node for node in names if re.match(r"transformers\..*Tokenizer", case.seen(node).type)]
    sized = [s.node for s in case.limit.sources if isinstance(s.node, ast.Attribute) and s.node.value in tokenizers]
    changes = [Change((code.replace(node, f"len({code.text(node.value)})"),)) for node in sized]
    built = case.limit.line
    added = code.at(token.added_at.user) if token.added_at else []
    statements = [code.parents[line[0]] for line in (built, added) if line]
    match statements:
        case [ast.Assign([ast.Name() | ast.Attribute() as model]) as first, *others] if tokenizers:
            beside = [s for s in others if isinstance(s, ast.stmt) and code.parents[s] is code.parents[first]]
            last = max([first, *beside], key=lambda statement: statement.lineno)
            line = f"{code.text(model)}.resize_token_embeddings(len({tokenizers[0].id}))"
            changes.append(Change((code.add_after(last, line),)))
    summary = say("Give the model a row for each of the tokenizer's tokens.") if changes else case.rule.fix
    yield Idea((), summary, place_of(token.added_at) or (code.place(built[0]) if built else None), changes)


def another_tokenizer(case: Case) -> Iterator[Idea]:
    """A pretrained model gets ordinary tokens that it has no rows for. With more rows, all ids would still be wrong."""
    token, code = case.fault.data and case.fault.data.token, case.code
    loads = [call for call in case.flow.calls if case.callee(call) == "from_pretrained" and call.args]
    models = [call for call in loads if call in calls_in(case.limit.line)]
    tokenizers = [call for call in loads if "Tokenizer" in case.seen(call).type]
    if not token or token.added or token.text is None or not models or not tokenizers or case.rule is None:
        return
    folders = {os.path.basename(use.file): os.path.dirname(use.file) for use in case.files}
    changes, words = [], case.replay.command
    for at, word in enumerate(words if "config.json" in folders else ()):
        lead, sign, path = word.rpartition("=")
        if os.path.normpath(os.path.join(code.project, path)) == folders.get("tokenizer_config.json"):
            changed = lead + sign + os.path.relpath(folders["config.json"], code.project)
            changes.append(Change(command=(*words[:at], changed, *words[at + 1 :]), flag=lead or words[at - 1]))
    changes.append(Change((code.replace(tokenizers[0].args[0], code.text(models[0].args[0])),)))
    yield Idea((), say("Load the model's own tokenizer."), None, changes, support=Support.PREDICTED)
    yield Idea((), case.rule.fix, code.place(tokenizers[0]), support=Support.PLACE)


def _idle_head(case: Case) -> Iterator[Idea]:
    code, limit = case.code, case.fault.limit
    for layer in [layer for layer in case.sums.idle if layer.rivals] if limit and limit.site else ():
        line, rival = code.at(layer.line), layer.rivals[-1]
        target = getattr(code.parents[line[0]], "targets", [None])[0] if line else None
        if not isinstance(target, ast.Attribute) or target.attr != layer.name or layer.outputs < case.needed:
            continue
        is_own = getattr(target.value, "id", "") == "self"
        if is_own and layer.outputs > case.needed:
            continue
        uses = [call.func for call in calls_in(case.feeding) if called_name(call) == rival and case.flow.has_run(call)]
        renamings = [(use, layer.name) for use in dict.fromkeys(uses)] if is_own else [(target, rival)]
        why = "The layer {} of {} outputs is built and never called. The model runs {}, which has {}."
        yield Idea(
            say(why, layer.name, layer.outputs, rival, case.bound),
            say(
                "Call {} there, and not {}." if is_own else "Assign the layer that is called {} to {}.",
                layer.name,
                rival,
            ),
            code.place(target),
            [
                Change((code.replace(node, f"{code.text(node.value)}.{name}"),))
                for node, name in renamings
                if isinstance(node, ast.Attribute)
            ],
        )
        return


def _skipped_output_layer(case: Case) -> Iterator[Idea]:
    """The model chooses among its hidden features, since the layer that makes scores of them is never called."""
    code = case.code
    for layer in case.sums.idle if "from-places" in case.traits else ():
        owners = [owner for line in code.at(layer.line)[:1] for owner in code.around(line, ast.ClassDef)]
        forwards = [part for owner in owners for part in owner.body if getattr(part, "name", "") == "forward"]
        results = [n.value for f in forwards for n in ast.walk(f) if isinstance(n, ast.Return) and n.value]
        for result in results[-1:] if layer.outputs == case.bound else ():
            why = say("The layer {} of {} outputs is built and never called.", layer.name, layer.outputs)
            change = Change((code.rewrite(result, f"self.{layer.name}({{}})"),))
            yield Idea(why, say("Call it last."), None, [change], "size-mismatch", Support.PREDICTED)


def _relabelled_head(case: Case) -> Iterator[Idea]:
    """Setting a layer's `out_features` changes what it prints, and not its weights."""
    code = case.code
    for node in case.flow.nodes if "layer-width" in case.traits else ():
        match node:
            case ast.Assign(
                [ast.Attribute(layer, "out_features" | "out_channels" | "num_classes" | "num_labels" as name)], size
            ):
                if getattr(layer, "id", "") == "self" or not any(n >= case.needed for n in case.flow.numbers(size)):
                    continue
                head = code.text(layer)
                new = f"{head} = type({head})({head}.in_features, {code.text(size)}).to({head}.weight.device)"
                why = say("Setting {} does not resize the weights, so there are still {} outputs.", name, case.bound)
                changes = [Change((code.replace(node, new),))] * (name == "out_features")
                yield Idea(why, say("Put a new layer in its place."), code.place(node), changes, keeps_place=True)


def _junk_class(case: Case) -> Iterator[Idea]:
    for node in sorted(case.feeding, key=lambda node: case.seen(node).time) if case.is_label else ():
        seen = case.seen(node)
        junk = [name for name in seen.names if _JUNK.search(name)]
        if junk and seen.type == "builtins.list" and (seen.length or 0) - len(junk) == case.bound:
            is_hidden = all(name.startswith(".") for name in junk)
            test = 'not name.startswith(".")' if is_hidden else f"name not in {junk!r}"
            why = "The list of classes has {} entries, because {} counts as one and shifts the real ones."
            yield Idea(
                say(why, seen.length, ", ".join(junk)),
                say("Leave {} out of the list, or delete it. The model's {} classes are right.", junk[0], case.bound),
                case.code.place(node),
                [Change((case.code.rewrite(node, f"[name for name in {{}} if {test}]"),))],
                "label-range",
            )
            return
        names = dict.fromkeys(seen.names)
        spellings = Counter(name.strip().casefold() for name in names)
        if seen.length == len(names) > len(spellings) == case.bound and not case.record:
            twins = [name for name in names if spellings[name.strip().casefold()] > 1]
            why = "The list of classes has {} entries, because {} and {} count as two."
            summary = say("Strip the names and give them one case before they are numbered, or correct the data.")
            yield Idea(say(why, seen.length, *map(repr, twins[:2])), summary, case.code.place(node), (), "label-range")
            return


def _stale_file(case: Case) -> Iterator[Idea]:
    """The value or the limit was read from a file that the project itself makes."""
    limits = [source.node for source in case.limit.sources if not isinstance(source.node, ast.Constant)]
    holders = [use.file for use in case.read_by(case.flow.upstream(case.makers))]
    if case.record and case.record.proof == "trial":  # The value is written there, and in none of the others.
        holders = [file for file in holders if os.path.realpath(file) == os.path.realpath(case.record.file)]
    files = [*holders, *(use.file for use in case.read_by(case.flow.upstream(limits)))]
    code, calls = case.code, [node for node in case.flow.nodes if isinstance(node, ast.Call)]
    looks = any(case.callee(call) in ("exists", "isfile", "is_file") and case.flow.has_run(call) for call in calls)
    scripts = [f for f in code.files.values() if f.path not in case.flow.loaded and _READS.search(f.text)]
    saved = functools.cache(lambda: _saved_paths(case))
    for use in [use for use in case.files if use.file in files][:_MOST_STALE]:
        file, line = os.path.realpath(use.file), code.at(use.line)
        why = say("{} was made by an earlier run, and may no longer fit the rest of the data.", file)
        given = [_receiver(call) if case.callee(call) == "open" else subject_of(call) for call in calls_in(line)]
        if (looks or any(code.around(line[0], ast.Try))) and saved() & _origins(case, given):
            summary = say("Set {} aside, and the job makes it again.", file)
            yield Idea(why, summary, Place(file), [Change(stale=(file,))], support=Support.PREDICTED)
        beside = (f for f in scripts if not _is_for_another_folder(f.path, f.text, file))
        for script in (f for f in beside if _writes(f.tree, os.path.basename(file))):
            python = next((word for word in case.replay.command if "python" in os.path.basename(word)), "python")
            steps = [[python, os.path.relpath(script.path, code.project)], case.replay.command]
            change = Change(command=("sh", "-c", " && ".join(map(shlex.join, steps))), stale=(file,))
            summary = say("Set {} aside, and run {} to make it again.", file, script.path)
            if case.replay.shield.sealed:
                yield Idea(why, summary, Place(file), [change], support=Support.PREDICTED)
            else:  # The user has not asked for that script to run, and without a trial this is only a possibility.
                yield Idea(why, summary, Place(file), support=Support.PLACE)


def _saved_paths(case: Case) -> set[str]:
    """Those to which code that has not run would write. Any other missing file may be downloaded."""
    writes_inside = functools.cache(lambda function: any(map(_is_writing, calls_in([function]))))
    targets = []
    for call in (node for node in case.flow.nodes if isinstance(node, ast.Call) and not case.flow.has_run(node)):
        if _is_writing(call) or any(map(writes_inside, case.flow.functions_called_by(call))):
            targets += arguments_of(call)[1:] if case.callee(call) == "dump" else [_receiver(call), *arguments_of(call)]
    return _origins(case, targets)


def _origins(case: Case, paths: list[ast.expr]) -> set[str]:
    """The settings and the written-out names that they stand for, behind any variables."""
    behind = case.flow.upstream(paths, lambda node: bool(key_of(node)), exact=True)
    return {text for node in behind if "'" in (text := ast.unparse(node)) or isinstance(node, ast.Attribute)}


def _is_for_another_folder(script: str, source: bytes, file: str) -> bool:
    """Each dataset may have its own script, which writes files of the same names beside itself."""
    folder = Path(file).parent
    return b"__file__" in source and folder not in Path(script).parents and os.fsencode(folder.name) not in source


def _writes(script: ast.AST, name: str) -> bool:
    """Whether it writes to a path with that name. To mention the file is not enough to have a script run."""
    holders = {destination(call) for call in calls_in([script]) if option_names(call) and name in ast.unparse(call)}
    for node in ast.walk(script):
        if isinstance(node, ast.Assign) and name in ast.unparse(node.value):
            is_read = isinstance(node.value, ast.Call) and _READS.search(called_name(node.value).encode())
            holders.update(() if is_read else map(key_of, node.targets))
    parts = [part for call in calls_in([script]) if _is_writing(call) for part in ast.walk(call)]
    return any(key_of(p) in holders - {None} or (isinstance(p, ast.Constant) and name in str(p.value)) for p in parts)


def _receiver(call: ast.Call) -> ast.expr:
    """The `x` of `x.f(y)`, or of `f(x)`."""
    return call.func.value if isinstance(call.func, ast.Attribute) else subject_of(call)


def _is_writing(call: ast.Call) -> bool:
    has_mode = any(_WRITING_MODE.fullmatch(ast.unparse(given)) for given in arguments_of(call))
    return has_mode or bool(_SAVES.fullmatch(called_name(call)))
