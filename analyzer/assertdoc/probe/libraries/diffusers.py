"""Hugging Face diffusers."""

from __future__ import annotations

from ..skim.skimming import Skim
from ..skim.weights import skip_loading

GENERATED_FILES = "/diffusers_modules/"


def skim(skim: Skim) -> None:
    skip_loading(skim.probe.patches, skim.kernels, "diffusers.models.modeling_utils:ModelMixin", "from_pretrained")
