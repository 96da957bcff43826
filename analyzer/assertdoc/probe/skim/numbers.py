"""Python numbers that stay recognisable as stand-ins, and report what is done with them."""

from __future__ import annotations

import math
from typing import Any

from ...protocol.facts import DECIDED, KEPT
from ..patching import AnyFunction
from .choosing import IS_ABOVE
from .stand_in_exits import Exits

_BINARY = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow")
_ARITHMETIC = ("neg", "pos", "abs", *_BINARY, *(f"r{name}" for name in _BINARY))
_TO_INTEGER: dict[str, AnyFunction] = {"int": int, "trunc": int, "floor": math.floor, "ceil": math.ceil}
_plain = float.__float__


def followed_float(exits: Exits) -> type[float]:
    """Sums and formatting go unreported. numpy converts it, and so reports; `math` and `struct` do not."""

    def follow(value: Any) -> Any:
        return kind(value) if type(value) is float else value

    def computing(operation: AnyFunction) -> AnyFunction:
        return lambda number, *other: follow(operation(number, *other))

    def comparing(name: str) -> AnyFunction:
        operation = getattr(float, f"__{name}__")

        def compared(number: float, other: object) -> Any:
            answer = operation(number, other)
            if other is number or not isinstance(other, (int, float)) or _is_infinite(other):
                return answer
            return exits.decide(answer, name, None if type(other) is kind else IS_ABOVE.get(name))

        return compared

    def converting(convert: AnyFunction, use: str) -> AnyFunction:
        def converted(number: float) -> Any:
            exits.read(use)
            return convert(_plain(number))

        return converted

    def rounded(number: float, digits: int | None = None) -> Any:
        return converting(round, DECIDED)(number) if digits is None else kind(round(_plain(number), digits))

    def reduce(number: float, protocol: int) -> Any:
        exits.read(KEPT)
        return float, (_plain(number),)

    methods = {
        **{name: computing(getattr(float, f"__{name}__")) for name in _ARITHMETIC},
        **{name: comparing(name) for name in (*IS_ABOVE, "eq", "ne")},
        **{name: converting(convert, DECIDED) for name, convert in _TO_INTEGER.items()},
        "float": converting(float, KEPT),
        "round": rounded,
        "hash": float.__hash__,
        "deepcopy": lambda number, memo: number,
        "reduce_ex": reduce,
    }
    kind: type[float] = type("float", (float,), {f"__{name}__": method for name, method in methods.items()})
    return kind


def agreeable_int(exits: Exits) -> type[int]:
    """For the erratic run. No choice of values would hit an end token among thousands."""

    def equals(number: int, other: object) -> Any:
        answer = int.__eq__(number, other)
        return exits.seems_equal() if answer is False and type(other) is int else answer

    def differs(number: int, other: object) -> Any:
        answer = equals(number, other)
        return answer if answer is NotImplemented else not answer

    methods = {"eq": equals, "ne": differs, "hash": int.__hash__, "reduce_ex": lambda number, _: (int, (number + 0,))}
    return type("int", (int,), {f"__{name}__": method for name, method in methods.items()})


def _is_infinite(number: float) -> bool:
    return isinstance(number, float) and not math.isfinite(number)
