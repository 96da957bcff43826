"""Text that the job hands to a known tokenizer. The same call on a skipped batch shows the ids that it would get."""

from __future__ import annotations

from typing import Any

from torch import Tensor

from ..mistakes import foreign_code
from ..patching import AnyFunction
from ..pipeline import Args, Kwargs, own_state_of
from .fields import Fields
from .flow import Flow
from .handed_batches import HandedBatch
from .op_log import Entry, Texts
from .unprobed_loading import unprobed


def encode(flow: Flow, tokenize: AnyFunction, args: Args, kwargs: Kwargs) -> Any:
    """Makes the call, and if its texts are those of a batch, logs it as one op."""
    arguments: dict[Any, Any] = {**dict(enumerate(args)), **kwargs}
    found, before = _texts_among(flow.batches_in_hand(), arguments), flow.log.count
    result = tokenize(*args, **kwargs)
    with unprobed():
        tensors = _tensors(result)
    if found is None or not tensors:  # Lists of ids are out of sight again.
        return result
    handed, texts = found
    others = {key: value for key, value in arguments.items() if key not in texts}

    def again(*new: list[str]) -> list[Tensor]:
        call = {**others, **dict(zip(texts, new))}
        with foreign_code():
            return _tensors(tokenize(*(call[at] for at in range(len(args))), **{key: call[key] for key in kwargs}))

    for entry in flow.log.since(before) or ():  # The tensors no longer count as coming from out of sight.
        entry.outputs = ()
    name = id(args[0]), repr([*others.values()][1:])
    flow.log.add(Entry(name, again, tuple(map(Texts, texts.values())), outputs=tuple(tensors), is_read=True))
    for tensor in tensors:
        own_state_of(tensor).sources = handed
    return result


def _tensors(result: object) -> list[Tensor]:
    fields = Fields(result)
    return [value for at, value in enumerate(fields.values) if at not in fields.loose]


def _texts_among(
    handed_batches: list[HandedBatch], arguments: dict[Any, Any]
) -> tuple[HandedBatch, dict[Any, list[str]]] | None:
    """None unless every argument that is a list of texts is a field of one batch."""
    lists = {key: list(value) for key, value in arguments.items() if isinstance(value, (list, tuple))}
    for handed in handed_batches if lists else ():
        fields = [value for value in handed.loose if isinstance(value, list)]
        texts = {key: field for key, wanted in lists.items() for field in fields if field == wanted}
        if len(texts) == len(lists):
            return handed, texts
    return None
