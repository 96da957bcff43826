"""Small edits along the traced flow, each of which undoes one slip of the pen: a name, an axis, an order, a copy.

None of them makes a job pass whatever its bug is. So the trial, and the counts after it, tell whether one applies.
"""

import ast
import itertools
import re
from collections.abc import Iterator
from dataclasses import replace

from assertdoc.inquiry.fixes.data_flow import key_of
from assertdoc.inquiry.fixes.ideas import Idea, Support, guess, say
from assertdoc.inquiry.fixes.limit_settings import Change, sources_of
from assertdoc.inquiry.fixes.patches import Edit
from assertdoc.inquiry.fixes.project_code import arguments_of, calls_in
from assertdoc.inquiry.fixes.survey_facts import Case
from assertdoc.protocol.survey import Sighting

_SMOOTH = re.compile(r"BI(LINEAR|CUBIC)|LANCZOS|(?<=INTER_)(LINEAR|CUBIC|AREA)|(?<=[\"'])bi(linear|cubic)")
_WIDTHS = {
    "int8": 2**7,
    "uint8": 2**8,
    "int16": 2**15,
    "uint16": 2**16,
    "int32": 2**31,
    "uint32": 2**32,
    "int64": 2**63,
}
_CASTS = {"astype", "to", "type", "byte", "char", "short"}
_RAW_READS = {"memmap", "fromfile", "frombuffer"}
_PICKS_AN_AXIS = re.compile("size|mean|sum|(a|arg)?(max|min)|gather|scatter|index_|take_|select")
_NAMED = ast.Name | ast.Attribute | ast.Subscript
NEXT, NEAR = 12, 80  # Expressions along the flow.


def small_edits(case: Case) -> Iterator[Idea]:
    slips = _copied, _nearest, _other_type, _no_cast, _swapped, _other_axis, _one_less, _other_encoder, _other_name
    for edit in (*slips, _numbered_afresh, _other_column, _fewer_choices):
        yield from edit(case)


def _copied(case: Case) -> Iterator[Idea]:
    """A line writes into an array that is also the stored data, or the inputs."""
    code, value = case.code, case.fault.violation.value
    held = [node for node in case.behind(case.roots) if case.seen(node).shape and case.seen(node).held_at]
    arrays = {(node.id, case.flow.first_assigned(node)) for node in held if isinstance(node, ast.Name)}
    for node in case.flow.nodes:
        match node:
            case ast.AugAssign(ast.Name(name) as target, op, amount):
                is_stored = (name, case.flow.first_assigned(target)) in arrays and case.flow.has_run(amount)
                if is_stored and _is_used_later(case, name, node):
                    why = say("This changes the stored data in place, so each pass changes it again.")
                    change = Change((code.replace(node, f"{name} = {ast.unparse(ast.BinOp(target, op, amount))}"),))
                    yield Idea(why, say("Make a new tensor."), None, [change], "in-place-change", Support.PREDICTED)
            case ast.Assign([ast.Subscript(ast.Name(name) as target)], written) if not case.is_label:
                is_the_bad_value = case.seen(written).held_at or ast.unparse(written) == str(value)
                for alias in case.flow.sources(target) if is_the_bad_value and _is_used_later(case, name, node) else ():
                    is_mutable = case.seen(alias).shape or case.seen(alias).type == "builtins.list"
                    if is_mutable and isinstance(alias, _NAMED) and alias is not written:
                        why = say("{} is no copy, so writing {} into it changes the inputs too.", name, value)
                        copy = "{}.clone()" if "torch" in case.seen(alias).type else "{}.copy()"
                        change = Change((code.rewrite(alias, copy),))
                        yield Idea(why, say("Make a copy."), None, [change], support=Support.PREDICTED)


def _is_used_later(case: Case, name: str, write: ast.stmt) -> bool:
    """If not, the write is there for its effect on the original."""
    scope = case.code.function_of(write) or next(case.code.around(write, ast.Module))
    later = [node for node in ast.walk(scope) if isinstance(node, ast.Name) and node.lineno > (write.end_lineno or 0)]
    return any(n.id == name and not isinstance(getattr(case.code.parents[n], "ctx", None), ast.Store) for n in later)


def _nearest(case: Case) -> Iterator[Idea]:
    code, is_mask = case.code, case.is_label and len(case.fault.violation.shape) > 2
    nodes = [*case.making, *case.feeding] if is_mask else []
    resizes = dict.fromkeys(case.calls_to(nodes, "resize", "Resize", "interpolate"))
    is_blended = len(case.bad) > 1 or case.is_filled_in or "on-edges" in case.traits
    support = Support.PREDICTED if is_blended else Support.POSSIBLE
    for call in sorted(resizes, key=lambda call: call not in case.making)[:3]:
        text, kind, edits = code.text(call), case.seen(call).type, tuple[Edit, ...]()
        if _SMOOTH.search(text):
            nearest = _SMOOTH.sub(lambda word: "nearest" if word[0].islower() else "NEAREST", text)
            edits = (code.replace(call, re.sub(r",\s*align_corners=\w+", "", nearest)),)
        elif "nearest" not in text.lower() and case.callee(call) != "interpolate" and kind:
            edits = code.with_keywords(call, {"resample" if "PIL" in kind else "interpolation": "0"})
        if edits:
            why = say("A smooth resize blends neighbouring labels into values that the masks do not hold.")
            summary = say("Resize the masks by nearest neighbour.")
            yield Idea(why, summary, None, [Change(edits)], "label-range", support)


def _other_type(case: Case) -> Iterator[Idea]:
    """A file's bytes are read as numbers of the wrong width, or numbers are cast to a type that cannot hold them."""
    widths = [name for name in ("uint8", "uint16", "int32", "int64") if _WIDTHS[name] >= case.bound]
    for call in dict.fromkeys(calls_in(case.making[:NEAR])) if case.low < 0 or case.high > 2 * case.bound else ():
        for node in (n for n in arguments_of(call) if isinstance(n, ast.Attribute) and n.attr in _WIDTHS):
            is_read, has_wrapped = case.callee(call) in _RAW_READS, case.low < -1 and _WIDTHS[node.attr] < case.bound
            for name in widths[:3] if is_read else widths[-1:] * has_wrapped:
                why = say("As {} the values fit, and as {} they do not.", name, node.attr)
                change = Change((case.code.replace(node, f"{case.code.text(node.value)}.{name}"),), must_fill=is_read)
                if name != node.attr:
                    yield Idea(why, say("Use {}.", name), None, [change], "lossy-cast", Support.PREDICTED)


def _no_cast(case: Case) -> Iterator[Idea]:
    """The bad value first appears in a cast of whole numbers, so the new type could not hold one of them."""
    match case.makers[:1]:
        case [ast.Call(ast.Attribute(array, name)) as call] if name in _CASTS:
            low, high = case.seen(array).low, case.seen(array).high
            if low is not None and high is not None and low % 1 == high % 1 == 0 and not case.seen(array).held_at:
                why = say("Before this cast the values run {}..{}, and it changes some.", low, high)
                change = Change((case.code.replace(call, case.code.text(call).rpartition(f".{name}(")[0]),))
                yield Idea(why, say("Leave the cast out."), None, [change], "lossy-cast", Support.PREDICTED)


def _swapped(case: Case) -> Iterator[Idea]:
    """The values fit another size that the job has, and that one's own values, if any, fit this one."""
    code, shape, largest = case.code, max(tally.shape for tally in case.sums.own), case.fault.violation.maximum
    pairs: list[tuple[ast.expr, ast.expr]] = []
    for node in (part for root in case.line for part in ast.walk(root) if isinstance(largest, int) and case.low >= 0):
        indices = node.slice.elts if isinstance(node, ast.Subscript) and isinstance(node.slice, ast.Tuple) else []
        tensors = [(at, index) for at, index in enumerate(indices) if not isinstance(index, ast.Slice | ast.Constant)]
        for (at, one), (_, other) in itertools.permutations(tensors, 2):
            pairs += [(one, other)] * bool(case.seen(other).held_at and shape[at : at + 1] > (largest,))
    fitting = [tally for tally in case.sums.all if case.is_filled(tally.bound)]
    has_twin = any((tally.high or 0) < case.bound for tally in fitting)
    for group in _side_by_side(case) if fitting else ():
        for (one, seen), (other, its_seen) in itertools.combinations(group, 2):
            highs = sorted(each.high for each in (seen, its_seen) if each.high is not None)
            if len(highs) == 2 and highs[0] < case.bound <= highs[1] < case.needed:
                pairs += [(one, other)] * (has_twin or highs[0] == case.bound - 1)
    for entry in dict.fromkeys(node for source in case.limit.sources for node in source.trail):
        given = next((arguments_of(call) for call in code.around(entry, ast.Call)), [])
        for other, size in (
            (o, n) for o in given for n in case.flow.numbers(o) if entry in given and case.is_filled(n)
        ):
            is_counted = any(isinstance(source.node, ast.Call) for source in sources_of(case.flow, [other], size))
            is_likely = has_twin or (is_counted and case.limit.knobs and not case.is_label)
            pairs += [(entry, other)] * bool(is_likely)
    why = say("These values run to {}, which fits the size that was meant for something else.", case.high)
    ideas = []
    for one, other in sorted(pairs, key=lambda pair: not _are_crossed(case, *pair))[:4]:
        edits = code.replace(one, code.text(other)), code.replace(other, code.text(one))
        summary = say("Swap {} and {}.", code.text(one), code.text(other))
        ideas.append(guess(why, summary, *edits, is_predicted=not case.is_shifted))
    for idea, next_one in itertools.zip_longest(ideas, ideas[1:]):  # Swapping the ids or the sizes comes to the same.
        yield replace(idea, otherwise=next_one)


def _side_by_side(case: Case) -> Iterator[list[tuple[ast.expr, Sighting]]]:
    """The arguments of each call on the way to the fault, and then the variables that a row is unpacked into."""
    for call in calls_in(itertools.chain(*case.callers)):
        yield [(argument, case.seen(argument)) for argument in arguments_of(call)]
    uses = [node for node in case.feeding if isinstance(node, ast.Name)]
    seen = {(use.id, case.flow.first_assigned(use)): case.seen(use) for use in reversed(uses)}
    for row in case.flow.nodes:
        if isinstance(row, ast.Tuple) and isinstance(row.ctx, ast.Store):
            keys = {name: (name.id, case.flow.first_assigned(name)) for name in row.elts if isinstance(name, ast.Name)}
            yield [(name, seen[key]) for name, key in keys.items() if key in seen]


def _are_crossed(case: Case, *pair: ast.expr) -> bool:
    """Whether they are given in another order than that in which they were first assigned."""
    given = sorted(pair, key=lambda node: (node.lineno, node.col_offset))
    names = [next((part for part in ast.walk(node) if isinstance(part, ast.Name)), None) for node in given]
    first, second = (name and case.flow.first_assigned(name) for name in names)
    return bool(first and second and first > second)


def _other_axis(case: Case) -> Iterator[Idea]:
    """Of an array's dimensions, one has the size of the limit and another the size that the values need."""
    for node in dict.fromkeys([*case.flow.upstream(case.line)[:NEAR], *case.making[:NEAR]]):
        match node:
            case ast.Subscript(ast.Attribute(array, "shape"), axis):
                axes = [axis]
            case ast.Call(ast.Attribute(array, name), given, keywords) if _PICKS_AN_AXIS.match(name):
                array = array if case.seen(array).shape or not given else given[0]
                axes = [k.value for k in keywords if k.arg in ("dim", "axis")] or [a for a in given if a is not array]
            case _:
                continue
        shape = case.seen(array).shape
        for axis in (axis for axis in axes[:1] if re.fullmatch(r"-?\d", ast.unparse(axis))):
            now = int(ast.unparse(axis))
            for other, size in enumerate(shape if -len(shape) <= now < len(shape) else ()):
                if min(size, shape[now]) == case.bound and case.is_filled(larger := max(size, shape[now])):
                    why = f"An array here has shape {list(shape)}. The values fit its {{}}, and are used on its {{}}."
                    edit, summary = case.code.replace(axis, str(other)), say("Use dimension {}.", other)
                    yield guess(say(why, larger, case.bound), summary, edit, is_predicted=not case.is_shifted)


def _one_less(case: Case) -> Iterator[Idea]:
    """The only bad value is the limit itself, because a range includes its end or a length is used as a place."""
    code, flow = case.code, case.flow
    if case.high != case.bound or case.low < 0 or "positions" in case.traits:
        return
    for draw, end in case.ends_of_draws() if not case.is_shifted else ():
        why = say("{} gives {} too, which is one past the last entry.", case.callee(draw), case.bound)
        if case.bound in flow.numbers(end):
            yield guess(why, say("End it at {}.", case.bound - 1), code.rewrite(end, "{} - 1"))
        elif isinstance(end, ast.BinOp) and case.bound in flow.numbers(end.left):
            yield guess(why, say("End it at {}.", case.bound - 1), code.replace(end, code.text(end.left)))
    for factor in case.making[:NEAR] if case.is_computed else ():
        is_scaling = isinstance(getattr(code.parents[factor], "op", None), ast.Mult)
        if is_scaling and flow.numbers(factor) == (case.bound,):
            why = say("This scales the values to 0..{}, which is one more than there are entries.", case.bound)
            summary = say("Scale them to 0..{}.", case.bound - 1)
            is_to_the_nearest = any(case.callee(call) in ("round", "rint") for call in code.around(factor, ast.Call))
            yield guess(why, summary, code.rewrite(factor, "{} - 1"), is_predicted=is_to_the_nearest)
    is_length = "origin:sum" in case.traits or any(case.callee(node) == "len" for node in case.makers)
    if is_length and not case.is_table and not case.is_label and case.low > 0:
        held = [n for root in case.line for n in ast.walk(root) if case.seen(n).held_at and case.seen(n).low]
        why = say("The index is a length, and a full row of {} ends at {}.", case.bound, case.bound - 1)
        for node in sorted(held, key=lambda node: case.seen(node).time)[:1]:
            idea = guess(why, say("Use the length minus 1."), code.rewrite(node, "{} - 1"))  # type: ignore[arg-type]
            yield replace(idea, cause="sequence-length")


def _numbered_afresh(case: Case) -> Iterator[Idea]:
    """There are as many values as entries, and they kept the numbers of a longer collection."""
    code = case.code
    for node in case.making[:NEAR] if case.counts.kinds == case.bound and not case.is_shifted else ():
        match node:
            case ast.Call(ast.Name("enumerate"), [names]) if len(set(case.seen(names).names)) < len(
                case.seen(names).names
            ):
                why = say("This numbers {} entries, of which {} differ.", case.seen(names).length, case.bound)
                yield guess(why, say("Number each name once."), code.rewrite(names, "dict.fromkeys({})"))
            case ast.Attribute(table, "index") if case.seen(table).type.startswith("pandas."):
                why = say("A table's rows keep their labels when others are dropped, so the labels are no places.")
                for kept in (each for each in case.flow.sources(table) if case.seen(each).shape[:1] == (case.bound,)):
                    yield guess(why, say("Number the rows afresh."), code.rewrite(kept, "{}.reset_index(drop=True)"))


def _other_encoder(case: Case) -> Iterator[Idea]:
    """One object makes the values, and the limit is the size of another of its class."""
    sized = {
        case.code.text(n) for source in case.limit.sources for n in ast.walk(source.node) if isinstance(n, ast.expr)
    }
    for call in case.behind(case.roots):
        if isinstance(call, ast.Call) and case.seen(call).held_at:
            encoder = call.func.value if isinstance(call.func, ast.Attribute) else call.func
            is_plain = case.seen(encoder).type.startswith(("builtins.", "torch.", "numpy.", "pandas."))
            if not key_of(encoder) or is_plain or case.code.text(encoder) in sized:
                continue
            for text in sorted(sized.intersection(case.flow.rivals(encoder))):
                why = say("{} makes the values, and the limit is the size of {}.", case.code.text(encoder), text)
                yield guess(why, say("Use {} here.", text), case.code.replace(encoder, text))


def _other_name(case: Case) -> Iterator[Idea]:
    """The values are made with one size or collection, where the code has another of its kind at hand."""
    code, flow = case.code, case.flow
    of_the_limit = {key_of(node) for node in flow.upstream(case.limit.entries)[:NEAR]}
    for node in (node for node in case.making[:NEAR] if key_of(node) and not isinstance(node, ast.Call)):
        seen, parent = case.seen(node), code.parents[node]
        op = parent.op if isinstance(parent, ast.BinOp) else None
        for text, rival in flow.rivals(node).items() if seen.length or op else ():
            size, its_size = seen.length or seen.high or 0, rival.length or rival.high or 0
            is_fixed = len(seen.numbers) == len(rival.numbers) == 1
            if seen.length or is_fixed:
                is_predicted = size > its_size == case.bound and text.rpartition(".")[2] in of_the_limit
                is_predicted &= bool(op or seen.held_at or case.callee(parent) == "len" or key_of(parent) == "index")
                is_divisor = isinstance(op, ast.FloorDiv | ast.Div) and node is getattr(parent, "right", None)
                if is_divisor and its_size > size:
                    is_predicted = (case.seen(getattr(parent, "left", node)).high or 0) // its_size == case.bound - 1
                may_help = its_size > size if is_divisor else its_size < size and isinstance(op, ast.Mult | ast.Mod)
                is_length = case.callee(parent) == "len" and case.is_computed and node in case.making[:NEXT]
                is_alike = ("[" in text) == isinstance(node, ast.Subscript)
                if is_predicted or may_help or (is_length and is_alike):
                    why = say("The values are made with {}, and with {} they fit exactly.", code.text(node), text)
                    summary = say("Use {} here.", text)
                    yield guess(why, summary, code.replace(node, text), is_predicted=is_predicted)
    indexed = [part.value for root in case.line for part in ast.walk(root) if isinstance(part, ast.Subscript)]
    for draw, end in case.ends_of_draws() if not case.is_table and not case.is_label and case.low >= 0 else ():
        why = say("{} goes past the {} entries of the tensor that it indexes.", case.callee(draw), case.bound)
        # Inputs and labels of different lengths are out of step, which a shorter range would hide.
        measured = {code.text(part) for part in ast.walk(end) if isinstance(part, _NAMED)}
        picks = [n for n in flow.seen if isinstance(n, ast.Subscript) and case.seen(n.slice).held_at]
        if fellow := next((code.text(pick.value) for pick in picks if code.text(pick.value) in measured), None):
            why = say("The same values pick from {}, which is longer, so the two are out of step.", fellow)
            place = case.limit_made_at or code.place(end)
            yield Idea(why, say("Drop the same rows from both."), place, (), "size-mismatch")
            return
        for array in [array for array in indexed if not case.seen(array).held_at][:1]:
            edit = code.replace(end, f"len({code.text(array)})")
            yield guess(why, say("Take its end from that tensor."), edit, is_predicted=not case.is_shifted)


def _other_column(case: Case) -> Iterator[Idea]:
    """The values are read by their place in a row."""
    for node in (part for maker in case.makers[:1] for part in ast.walk(maker) if isinstance(part, ast.Subscript)):
        place = node.slice.elts[-1] if isinstance(node.slice, ast.Tuple) else node.slice
        if re.fullmatch(r"-?\d+", text := ast.unparse(place)):
            for other in (n for n in (int(text) - 1, int(text) + 1) if (n < 0) == (int(text) < 0)):
                why = say(
                    "With {} the values miss the {} entries, and with its neighbour they fill them.",
                    case.code.text(node),
                    case.bound,
                )
                edit = case.code.replace(place, str(other))
                yield guess(why, say("Read entry {} in place of {}.", other, int(text)), edit, is_predicted=False)


def _fewer_choices(case: Case) -> Iterator[Idea]:
    """A model picks among more outputs than there are entries. Those come from data, and its width is just a number."""
    if "from-places" not in case.traits or case.limit.knobs or case.is_table:
        return
    layers = [call for call in case.calls_to(case.feeding, "Linear") if len(call.args) > 1]
    for layer in dict.fromkeys(layers):
        for width in (n for n in case.flow.numbers(layer.args[1]) if case.needed <= n <= 2 * case.needed):
            if changes := case.knobs.set_to(sources_of(case.flow, [layer.args[1]], width), case.bound):
                why = say("The model chooses among {} outputs, and there are only {} entries.", width, case.bound)
                summary = say("Give the model {} outputs.", case.bound)
                yield Idea(why, summary, None, changes, "size-mismatch", Support.PREDICTED)
