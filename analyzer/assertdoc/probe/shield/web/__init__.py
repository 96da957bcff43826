"""Adapters that ask the supervisor about each HTTP request, and send it where they are told. They hold no policy."""

from __future__ import annotations

from ...patching import Patches
from ..gate import Gate
from . import aiohttp, allowances, http_client, httpx, routes


def route_clients(patches: Patches, gate: Gate) -> None:
    routes.remember_certificates(patches)
    allowances.meter_the_proactor(patches)
    for client in (http_client, httpx, aiohttp):
        client.install(patches, gate)
