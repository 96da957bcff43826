"""The rows that lead from the failing line to its cause: the sample, the origin, the limit and the fix."""

from assertdoc.inquiry.fault_cause import show
from assertdoc.inquiry.fault_traits import is_counter
from assertdoc.protocol.facts import Change, FaultFacts, Frame, Limit, NonFinite, Origin, Sample, Site
from assertdoc.replay.fix_result import Name, Sentence
from assertdoc.report.document import Row, Text, prose, quote
from assertdoc.report.replay.data import data_rows
from assertdoc.report.replay.data import short_path as short_path

_SIGNS = {"add": "+", "sub": "-", "mul": "*", "div": "/", "floor_divide": "//", "remainder": "%", "pow": "**"}
_OP_NAMES = {
    "addmm": "a linear layer",
    "mm": "a matrix product",
    "bmm": "a matrix product",
    "convolution": "a convolution",
    "native_layer_norm": "a layer norm",
    "native_batch_norm": "a batch norm",
    "div": "a division",
    "mul": "a product",
    "add": "an addition",
    "sub": "a subtraction",
    "cast": "a cast",
    "sort": "a sort",
}
_WRITERS = {"full", "new_full", "full_like", "constant_pad_nd"}
_SHOWN_CHANGES = 3
_SHOWN_SAMPLES = 3


def frame_place(frame: Frame, project: str) -> str:
    path = short_path(frame.file, project) if frame.user else frame.file.rpartition("-packages/")[2]
    return f"{path}:{frame.line}"


def text_of(sentence: Sentence, project: str) -> Text:
    return tuple(span for part in sentence for span in _spans(part, project))


def plain_text(sentence: Sentence, project: str) -> str:
    return "".join(f"`{span.text}`" if span.style == "code" else span.text for span in text_of(sentence, project))


def _spans(part: str | Name | Site, project: str) -> Text:
    if isinstance(part, str):
        return prose(part)
    if isinstance(part, Name):
        return quote(short_path(part.text, project), 160 if "/" in part.text else 60)
    frame = part.user or part.library
    return quote(frame_place(frame, project), 120) if frame else prose("an unknown line")


def origin_rows(fault: FaultFacts, project: str, verbose: bool) -> list[Row]:
    rows: dict[str, Sentence] = {
        "from": _births(fault) if fault.non_finite else _origin(fault.origin, fault, verbose) if fault.origin else (),
        "bound": _limit(fault.limit, fault) if fault.limit else (),
    }
    sample = _sample(fault.sample, fault.samples) if fault.sample else ()
    sample += (f"; at {fault.length:,}, the longest of its batch",) if fault.length else ()
    return [
        *([Row("sample", text_of(sample, project))] if sample else []),
        *data_rows(fault, project),
        *(Row(label, text_of(sentence, project)) for label, sentence in rows.items() if sentence),
    ]


def _at(site: Site | None, briefly: bool = False) -> Sentence:
    """The user's line, or the library's if the library did it."""
    if site is None:
        return ()
    if site.library is None:
        return (" at ", site)
    _, installed, path = site.library.file.replace("\\", "/").rpartition("-packages/")
    if not installed:
        return (" in ", Name(f"{path.rpartition('/')[2]}:{site.library.line}"))
    package, _, rest = path.partition("/")
    if briefly:
        return (" in ", Name(package))
    return (" in ", Name(package), " (", Name(f"{rest.rpartition('/')[2] or package}:{site.library.line}"), ")")


def _op(name: str | None) -> Sentence:
    return (_OP_NAMES[name],) if name in _OP_NAMES else (Name((name or "an op").strip("_")),)


def _sample(sample: Sample, samples: tuple[Sample, ...]) -> Sentence:
    words: Sentence
    if sample.streamed:
        words = (f"{sample.index} of the stream ", Name(sample.name or sample.dataset), ", in the order that it yields")
    elif sample.name:
        size = "" if sample.length is None else f" of {sample.length:,}"
        words = (f"{sample.index} of ", Name(sample.name), " (", Name(sample.dataset), f"{size})")
    else:
        words = (f"{sample.index} of ", "the data" if sample.length is None else f"the {sample.length:,}")
        words += () if sample.dataset == "range" else (" in ", Name(sample.dataset))  # A library's list of rows.
        words += (", from the loader at ", sample.loader) if sample.loader else ()
    if sample.loader_index != sample.index:
        words += (f", the loader's item {sample.loader_index}",)
    others = [
        other.index
        for other in samples
        if other != sample and (other.name, other.length) == (sample.name, sample.length)
    ]
    if others:
        more = f" and {len(others) - _SHOWN_SAMPLES} more" * (len(others) > _SHOWN_SAMPLES)
        words += (f"; also {', '.join(map(str, others[:_SHOWN_SAMPLES]))}{more}",)
    return words + ((f"; epoch {sample.epoch}",) if sample.epoch else ())


def _origin(origin: Origin, fault: FaultFacts, verbose: bool) -> Sentence:
    value = "" if origin.value is None or not origin.changes else f"{show(origin.value)} from "
    start: Sentence
    match origin.source:
        case "data" if origin.site and origin.site.library:
            start = (f"{value}the data, made a tensor", *_at(origin.site, briefly=True))
        case "data" if origin.site:
            element = f" (element {list(origin.position)})" if origin.position else ""
            start = (f"{value}Python or numpy data, made a tensor", *_at(origin.site), element)
        case "data":
            start = (f"{value}data that was loaded or made outside torch",)
        case "loader":
            start = (f"{value}the batch, as the data loader returned it",)
        case "padding":
            start = (f"{value}padding that the collate function added",)
        case "constant":
            verb = "filled in" if origin.op in _WRITERS else "written"
            start = (f"a constant {show(origin.value)} " if origin.value is not None else "a constant ", verb)
            start += _at(origin.site)
        case "unwritten":
            start = ("memory that no torch op wrote to, allocated", *_at(origin.site))
        case "range" | "random" | "computed":
            start = (value, *_op(origin.op), *_at(origin.site))
        case _:
            start = (f"{value}an unknown source",) if origin.changes else ()
    if is_counter(origin.changes) and not verbose:
        last = origin.changes[-1]
        return (*start, "; ", *_change(last), " again and again", *_at(last.site), f" gives {show(last.after)}")
    changes = origin.changes if verbose else origin.changes[-_SHOWN_CHANGES:]
    start += ("; ...",) * (len(changes) < len(origin.changes))
    for number, change in enumerate(changes):
        is_last_there = number + 1 == len(changes) or _at(changes[number + 1].site) != _at(change.site)
        gives = "" if change.after is None else f" gives {show(change.after)}"
        start += ("; ", *_change(change), *(_at(change.site) if is_last_there else ()), gives)
    return start


def _change(change: Change) -> Sentence:
    if change.op == "cast":
        return (f"a cast to {change.dtype}",)
    if change.op in _SIGNS and change.operand is not None:
        return (f"`{_SIGNS[change.op]} {show(change.operand)}`",)
    return _op(change.op)


def _births(fault: FaultFacts) -> Sentence:
    words: Sentence = ()
    for birth in fault.non_finite[-2:]:
        words += ("; then ",) * bool(words) + _birth(birth)
        if birth.step is not None and birth.step != fault.step:
            words += (f" in step {birth.step}",)
    return words + (", and it got into the weights",) * any(
        b.through_weights and not b.loaded for b in fault.non_finite
    )


def _birth(birth: NonFinite) -> Sentence:
    value = show(birth.value)
    if birth.constant:
        return ("a mask's infinity" if birth.value != "nan" else "a constant NaN", *_at(birth.site))
    if birth.loaded:
        return (f"{value} in the weights as they were loaded",)
    if birth.op is None:
        return (f"{value} in the data", *((", which became a tensor", *_at(birth.site)) if birth.site else ()))
    if birth.backward:
        return (f"{value} from ", Name(birth.backward), *_at(birth.site))
    operands = [show(operand) for operand in birth.operands]
    if birth.op == "cast" and operands:
        return (f"{operands[0]} became {value} in a cast to {birth.dtype}", *_at(birth.site))
    if birth.op in _SIGNS and len(operands) == 2:
        return (f"`{operands[0]} {_SIGNS[birth.op]} {operands[1]}` gave {value}", *_at(birth.site))
    if birth.op == "div" and len(operands) == 1:
        return (f"a division by {operands[0]} gave {value}", *_at(birth.site))
    if len(operands) == 1:
        return (Name(f"{birth.op}({operands[0]})"), f" gave {value}", *_at(birth.site))
    return (*_op(birth.op), f" gave {value}", *_at(birth.site))


def _limit(limit: Limit, fault: FaultFacts) -> Sentence:
    bound = fault.violation.bound
    made: Sentence = (", made at ", limit.site) if limit.site else ()
    if limit.kind == "layer":
        return (f"{bound} output{'s' * (bound != 1)} of the ", Name(limit.owner or "layer"), *made)
    shape = f"shape {list(limit.shape)}"
    if limit.kind != "tensor":
        size = f"{bound} row{'s' * (bound != 1)}" if limit.shape[:1] == (bound,) else shape
        return (f"{size} of ", Name(f"{limit.owner}.{limit.name}"), *made)
    if limit.site and limit.site.library:
        return (f"a temporary of {shape}, made", *_at(limit.site))
    return (f"a tensor of {shape}", *made)
