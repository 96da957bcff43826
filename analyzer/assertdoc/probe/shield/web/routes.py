"""The question that every adapter asks."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable
from typing import Any

from ....protocol.gate import Route
from ...patching import AnyFunction, Patches
from ..gate import Gate
from ..sockets import for_a_read

STAND_IN_HOST, TICKET = "127.0.0.1", "Assertdoc-Ticket"


def connecting(route: Route) -> contextlib.AbstractContextManager[object]:
    return for_a_read() if route.way == "read" else contextlib.nullcontext()


def ask(gate: Gate, method: str, url: str, headers: Iterable[tuple[Any, Any]], **channel: object) -> Route:
    """`channel` is what the stand-in needs if it must send the request on: see `trust` and `through`."""
    return Route(*gate.ask("route", method=method.upper(), url=url, headers=_plain(headers), channel=channel))


def through(proxy: object, headers: Iterable[tuple[Any, Any]]) -> dict[str, Any]:
    return {"proxy": str(proxy), "proxy_headers": _plain(headers)} if proxy else {}


def trust(context: Any) -> dict[str, Any]:
    """What an SSLContext was told to trust. Anything else stands for the defaults."""
    context = getattr(context, "_ctx", context)  # truststore wraps one.
    defaults = os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR")
    named = [defaults, *getattr(context, "assertdoc_authorities", ())]
    return {
        "verify": bool(getattr(context, "verify_mode", True)),
        "authorities": [authority for authority in named if any(path and os.path.exists(path) for path in authority)],
        "identity": getattr(context, "assertdoc_identity", None),
    }


def remember_certificates(patches: Patches) -> None:
    """A context cannot be asked which files it has loaded."""

    @patches.wrap("ssl:SSLContext", "load_verify_locations")
    def load_authorities(
        original: AnyFunction, self: Any, cafile: Any = None, capath: Any = None, cadata: Any = None
    ) -> None:
        original(self, cafile, capath, cadata)
        self.assertdoc_authorities = {*getattr(self, "assertdoc_authorities", ()), paths(cafile, capath)}

    @patches.wrap("ssl:SSLContext", "load_cert_chain")
    def load_identity(
        original: AnyFunction, self: Any, certfile: Any, keyfile: Any = None, password: Any = None
    ) -> None:
        original(self, certfile, keyfile, password)
        self.assertdoc_identity = paths(certfile, keyfile)


def paths(*given: Any) -> tuple[str | None, ...]:
    return tuple(os.path.abspath(os.fsdecode(path)) if path else None for path in given)


def _plain(headers: Iterable[tuple[Any, Any]]) -> dict[str, str]:
    texts = ([part.decode("latin-1") if isinstance(part, bytes) else str(part) for part in pair] for pair in headers)
    return {name.lower(): value.strip() for name, value in texts}
