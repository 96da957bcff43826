"""Hugging Face transformers."""

from __future__ import annotations

import gc
import inspect
import itertools
import json
import os
import sys
from dataclasses import replace
from typing import Any

from ...protocol.facts import DataFacts, FaultFacts, Generation, Token
from ..equivalents.importing import FINDER
from ..frames import running_frames
from ..mistakes import dispensable, foreign_code
from ..patching import SOME, AnyFunction, Patches, Releases, returning
from ..pipeline import Check, Probe, thread
from ..pipeline.dispatch import Enricher
from ..pipeline.resuming import resumed_at
from ..pipeline.sites import Sites, Spot, describe_spot
from ..sift.encodings import encode
from ..sift.sifter import Sifter
from ..skim.skimming import Skim
from ..skim.weights import skip_loading

GENERATED_FILES = "/transformers_modules/"

_CALLBACKS = "transformers.trainer_callback:CallbackHandler"
_MODEL = "transformers.modeling_utils:PreTrainedModel"
_TOKENIZERS = "transformers.tokenization_utils_base"
_ADDING_FILES = ("added_tokens.json", "tokenizer_config.json", "special_tokens_map.json", "tokenizer.json")
_SHORTEST_TEXT = 4
_SHOWN_TOKENS = 6
_SMALLEST_VOCABULARY = 256


def skim(skim: Skim) -> None:
    patches = skim.probe.patches
    skip_loading(patches, skim.kernels, _MODEL, "from_pretrained")
    skim.kernels.shape_only += ("transformers",)  # Its grouped matrix product would read each expert's share.

    @patches.wrap(_MODEL, "resize_token_embeddings")
    def resize_plainly(original: AnyFunction, /, *args: Any, **kwargs: Any) -> Any:
        """Fitting the new rows to the old ones is initialisation, and would branch on skipped values."""
        if "mean_resizing" in inspect.signature(original).parameters:
            args, kwargs = args[:3], {**kwargs, "mean_resizing": False}
        return original(*args, **kwargs)


def simulate(probe: Probe) -> None:
    patches = probe.patches

    @patches.wrap("transformers.dynamic_module_utils", "get_imports")
    def required_packages(original: AnyFunction, /, *args: Any, **kwargs: Any) -> Any:
        """A model's own code is refused if one of these is not installed."""
        return [name for name in original(*args, **kwargs) if name not in FINDER.fillers]

    # Trainer puts this question only for a job that has asked for Liger.
    for module in ("transformers.trainer", "transformers.integrations.liger"):
        patches.replace(module, {"is_liger_kernel_available": returning(True)}, SOME)

    def needs_cuda(implementation: object) -> bool:
        found = any(name in str(implementation) for name in ("flash", "xformers"))
        if found:
            probe.note("flash-attention", "Models that asked for flash attention used their default attention.")
        return found

    @patches.wrap(_MODEL, "__init__")
    @patches.wrap(_MODEL, "_autoset_attn_implementation", releases=Releases(since="4.36", before="4.53"))
    def configure(original: AnyFunction, model: Any, /, config: Any, *args: Any, **kwargs: Any) -> Any:
        if needs_cuda(getattr(config, "_attn_implementation", None)):
            config._attn_implementation = None  # The model's own default.
        kwargs.pop("use_flash_attention_2", None)
        return original(model, config, *args, **kwargs)

    @patches.wrap(_MODEL, "set_attn_implementation", releases=Releases(since="4.54"))
    def switch(original: AnyFunction, self: Any, attn_implementation: Any, *args: Any, **kwargs: Any) -> Any:
        return None if needs_cuda(attn_implementation) else original(self, attn_implementation, *args, **kwargs)


def resume(probe: Probe) -> None:
    @probe.patches.wrap(_CALLBACKS, "on_train_begin")
    def began(original: AnyFunction, handler: Any, /, args: Any, state: Any, *more: Any, **kwargs: Any) -> Any:
        resumed_at(probe, state.global_step)
        return original(handler, args, state, *more, **kwargs)


def sift(sifter: Sifter) -> None:
    """Trainer evaluates and stops by `global_step`, which must include the steps that were skipped."""
    probe = sifter.probe
    running: list[Any] = []  # Trainer's state, and the step of its first evaluation: later ones read the same data.
    counted = 0

    def steps_left() -> int | None:
        if not running:
            return None
        state, evaluation = running
        due = min(evaluation, state.max_steps) if state.global_step < evaluation else state.max_steps
        return int(due - state.global_step - (probe.skipped_steps() - counted))

    sifter.shared.steps_until.append(steps_left)

    @probe.patches.wrap(_CALLBACKS, "on_train_begin")
    def began(original: AnyFunction, handler: Any, /, args: Any, state: Any, *more: Any, **kwargs: Any) -> Any:
        nonlocal counted
        strategy = getattr(args, "eval_strategy", None) or args.evaluation_strategy
        every = int(state.eval_steps or 0) if strategy == "steps" else 0
        earliest = max(state.global_step + 1, int(args.eval_delay or 0))
        running[:], counted = (state, -(-earliest // every) * every if every else 0), probe.skipped_steps()
        sifter.shared.is_counted = True
        return original(handler, args, state, *more, **kwargs)

    @probe.patches.wrap(_CALLBACKS, "on_step_end")
    def stepped(original: AnyFunction, handler: Any, /, args: Any, state: Any, *more: Any, **kwargs: Any) -> Any:
        nonlocal counted
        if sifter.moves_in_step:
            state.global_step += probe.skipped_steps() - counted
            counted = probe.skipped_steps()
        return original(handler, args, state, *more, **kwargs)

    @probe.patches.wrap(_CALLBACKS, "on_train_end")
    def ended(original: AnyFunction, /, *args: Any, **kwargs: Any) -> Any:
        running.clear()
        return original(*args, **kwargs)

    @probe.patches.wrap("transformers.trainer_utils:RemoveColumnsCollator", "__call__")
    def collate(original: AnyFunction, collator: Any, /, features: Any) -> Any:
        """Its search for columns to remove takes a tenth of a small batch's time, and seldom finds one."""
        are_dicts = thread.unprobed and set(map(type, features)) == {dict}
        if are_dicts and set().union(*features).issubset(collator.signature_columns):
            return collator.data_collator(list(map(dict.copy, features)))
        return original(collator, features)

    @probe.patches.wrap("transformers.tokenization_utils_base:PreTrainedTokenizerBase", "__call__")
    def tokenize(original: AnyFunction, /, *args: Any, **kwargs: Any) -> Any:
        return original(*args, **kwargs) if thread.unprobed else encode(sifter.flow, original, args, kwargs)


def explain(patches: Patches, project: str) -> Enricher:
    """Tells which token a bad id stands for, and what limits a generation."""
    sites, added, sizes = Sites(project), dict[str, Spot](), dict[Any, int]()

    @patches.wrap(f"{_TOKENIZERS}:PreTrainedTokenizerBase", "add_tokens")
    def add_tokens(original: AnyFunction, tokenizer: Any, /, new_tokens: Any, *args: Any, **kwargs: Any) -> Any:
        constructors = (frame for frame in running_frames() if frame.f_code.co_name == "__init__")
        if not any(frame.f_locals.get("self") is tokenizer for frame in constructors):
            spot = sites.here()
            for token in new_tokens if isinstance(new_tokens, (list, tuple)) else [new_tokens]:
                added.setdefault(str(token), spot)
        return original(tokenizer, new_tokens, *args, **kwargs)

    def enrich(facts: FaultFacts, check: Check) -> FaultFacts:
        return replace(facts, data=DataFacts(token=_token(facts, check.tensor, sizes, added), generation=_generation()))

    return enrich


def _token(facts: FaultFacts, tensor: Any, sizes: dict[Any, int], added: dict[str, Spot]) -> Token | None:
    """Labels, positions and token types also pass by a tokenizer. `sizes` has those that earlier faults found."""
    found, origin = facts.violation, facts.origin
    is_made = (origin and (origin.changes or origin.source == "range")) or (facts.spread and facts.spread.counts_up)
    if is_made or not found.position or not isinstance(value := found.value, int) or value < 0:
        return None
    if _TOKENIZERS not in sys.modules or (found.op != "embedding" and found.family != "class-target"):
        return None
    position, bound = list(found.position), found.bound or 0
    axis = -1 if tensor.shape[-1] >= _SHORTEST_TEXT or tensor.dim() != 2 else 0
    at = position.pop(axis)
    ids = tensor.movedim(axis, -1)[tuple(position)].tolist()
    if all(size <= max(ids) for size in sizes.values()):  # A job that goes on may fault at every step.
        base = sys.modules[_TOKENIZERS].PreTrainedTokenizerBase
        sizes.update({each: len(each) for each in gc.get_objects() if issubclass(type(each), base)})
    is_text = found.op == "embedding" and bound >= _SMALLEST_VOCABULARY and tensor.dim() > 1
    fitting = [each for each, size in sizes.items() if (is_text or 2 * bound > size) and max(ids) < size]
    if len({each.decode([value]) for each in fitting}) != 1:
        return None
    tokenizer, special = fitting[0], fitting[0].all_special_ids
    before, after = (
        list(itertools.takewhile(lambda token: token >= 0 and token not in special, side[:_SHOWN_TOKENS]))
        for side in (ids[:at][::-1], ids[at + 1 :])
    )
    text, before_it, after_it = (str(tokenizer.decode(part)) for part in ([value], before[::-1], after))
    token = Token(text, sizes[tokenizer], before_it, after_it)
    return _as_added(token, value, tokenizer, added) if value in tokenizer.added_tokens_decoder else token


def _as_added(token: Token, number: int, tokenizer: Any, added: dict[str, Spot]) -> Token:
    text = str(tokenizer.added_tokens_decoder[number])
    role = next((role for role, held in tokenizer.special_tokens_map.items() if held == text), None)
    token = replace(token, text=text, added=True, role=role, added_at=describe_spot(added.get(text)))
    if text in added or (folder := _folder(str(tokenizer.name_or_path))) is None:
        return token
    paths = [os.path.join(folder, name) for name in _ADDING_FILES]
    file = next((path for path in paths if json.dumps(text) in json.dumps(_settings(path))), None)
    own = _settings(os.path.join(folder, "config.json")).get(f"{role}_id")
    is_other = type(own) is int and 0 <= own < number
    return replace(token, added_by=file, models_own=tokenizer.convert_ids_to_tokens(own) if is_other else None)


def _settings(path: str) -> dict[str, Any]:
    try:
        with open(path, encoding="utf-8") as file:
            return dict(json.load(file))
    except (OSError, ValueError, TypeError):
        return {}


def _folder(name: str) -> str | None:
    """Where a model's or tokenizer's files are, be `name` a path or a name on the Hub."""
    if os.path.isdir(name):
        return os.path.abspath(name)
    cached = None
    with dispensable(), foreign_code():
        cached = sys.modules["huggingface_hub"].try_to_load_from_cache(name, "tokenizer_config.json")
    return os.path.dirname(cached) if isinstance(cached, str) else None


def _generation() -> Generation | None:
    for frame in running_frames():
        if frame.f_code.co_name == "generate" and "input_ids_length" in frame.f_locals:
            config, prompt = frame.f_locals["generation_config"], frame.f_locals["input_ids_length"]
            setting = "max_length" if config.max_new_tokens is None else "max_new_tokens"
            # An encoder that fails has done so before this, so the prompt is the decoder's.
            return Generation(prompt, setting, getattr(config, setting))
    return None
