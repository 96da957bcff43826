"""The rows about the tensor behind a device error."""

from assertdoc.protocol.facts import Misplaced
from assertdoc.replay.fix_result import Name, Sentence
from assertdoc.report.document import Row, Rows, Section
from assertdoc.report.replay.origins import text_of


def misplaced_rows(tensor: Misplaced | None, project: str) -> Section:
    if tensor is None:
        return ()
    form = f"{tensor.dtype} {list(tensor.shape)}"
    what: Sentence = (Name(tensor.name), f" ({form})") if tensor.name else (f"one of {form}",)
    rows: dict[str, Sentence] = {
        "tensor": (*what, f" is on {tensor.device}, and is needed on {tensor.wanted}"),
        "made at": (tensor.made,) if tensor.made else (),
        "cause": _cause(tensor),
        "fix": _fix(tensor),
    }
    return (Rows(tuple(Row(label, text_of(words, project)) for label, words in rows.items() if words)),)


def _cause(tensor: Misplaced) -> Sentence:
    if tensor.moved:
        fate = "drops it" if tensor.dropped else "this op got the original"
        return (tensor.moved, f" makes a copy on {tensor.wanted}, but {fate}. A tensor is never moved in place.")
    if tensor.kind == "attribute" and tensor.device == "cpu":
        return ("It is a plain attribute, and a module's `.to()` moves only parameters and buffers.",)
    return ()


def _fix(tensor: Misplaced) -> Sentence:
    move = ".cpu()" if tensor.wanted == "cpu" else ".to(device)"
    if tensor.dropped:
        name = tensor.name if tensor.name and tensor.name.isidentifier() else "x"
        return ("Keep the result: ", Name(f"{name} = {name}{move}"))
    if tensor.kind == "attribute" and tensor.device == "cpu":
        return ("Register it with `register_buffer`.",)
    if tensor.kind in ("parameter", "buffer") and tensor.device == "cpu":
        return ("Move its module with `.to(device)`. A plain list hides layers from that; `nn.ModuleList` does not.",)
    return (f"Give this call a copy on {tensor.wanted}, made with `{move}`.",)
