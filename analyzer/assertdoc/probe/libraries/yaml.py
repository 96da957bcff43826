"""PyYAML goes by exact types, and would refuse the numbers that a skim hands out."""

from __future__ import annotations

from typing import Any

from ..import_hooks import after_import
from ..skim.skimming import Skim


def skim(skim: Skim) -> None:
    def teach(yaml: Any) -> None:
        for dumper in (yaml.SafeDumper, yaml.Dumper):
            dumper.add_representer(skim.numbers.real, lambda writer, number: writer.represent_float(float(number)))
            dumper.add_representer(skim.numbers.whole, lambda writer, number: writer.represent_int(number))

    after_import("yaml", teach)
