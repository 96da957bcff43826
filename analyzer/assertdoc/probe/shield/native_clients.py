"""Clients that connect in native code, around Python's sockets. Where the system cannot stop them, they ask first.

The address is read from the call's arguments. A call that does not show one is refused.
"""

from __future__ import annotations

import errno
import functools
import gc
import importlib
import os
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ...protocol.gate import StopKind
from ..patching import SOME, AnyFunction, Patches, around
from .gate import Gate

# Each client's owner, its functions or classes, and the port that it takes by default.
_CLIENTS = (
    ("psycopg2", "connect", 5432),
    ("psycopg.connection:Connection", "connect", 5432),
    ("psycopg.connection_async:AsyncConnection", "connect", 5432),
    ("MySQLdb.connections:Connection", "__init__", 3306),
    ("mysql.connector.connection_cext:CMySQLConnection", "connect", 3306),
    ("mariadb", "connect", 3306),
    ("pyodbc", "connect", 1433),
    ("pymssql", "connect", 1433),
    ("confluent_kafka", "Producer Consumer", 9092),
    ("pyarrow.fs", "S3FileSystem GcsFileSystem AzureFileSystem HadoopFileSystem", 443),
)
_HOST = r"(\[[\w:]+\]|[^\s;,:'\"/?@]+)(?:[:,](\d+))?"
_HOST_IN_TEXT = re.compile(
    rf"(?:://(?:[^/@\s]*@)?|\b(?:host|hostaddr|servers?|endpoint_override)\W+(?:\w+://)?){_HOST}", re.I
)
_PORT_IN_TEXT = re.compile(r"\bport\W+(\d+)", re.IGNORECASE)


def guard_native_clients(patches: Patches, gate: Gate) -> None:
    def admit(client: str, text: str, port: int, may_be_early: bool = False) -> None:
        for host, number in addresses_in(text, port) or [("", 0)]:
            if not host or not gate.ask("allows_native", host=host, port=number, may_be_early=may_be_early):
                target = f"{host}:{number}" if host else f"{client.partition('.')[0]}://(an address of its own choice)"
                gate.stopped(StopKind.CONNECTION, target)
                raise ConnectionRefusedError(errno.ECONNREFUSED, f"{os.strerror(errno.ECONNREFUSED)}: {target}")

    def from_arguments(client: str, port: int, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        words = [str(value) for value in args if isinstance(value, (str, dict))]
        words += [f"{name}={value}" for name, value in kwargs.items() if value and isinstance(value, (str, int))]
        if port == 5432 and not addresses_in(" ".join(words), port) and "PGHOST" in os.environ:
            words.append(f"host={os.environ['PGHOST']}")
        admit(client, " ".join(words), int(os.environ.get("PGPORT") or port) if port == 5432 else port)

    for owner, names, port in _CLIENTS:
        check = functools.partial(from_arguments, owner, port)
        patches.rebuild(owner, names.split(), functools.partial(_checked, check=check), SOME)

    @patches.wrap("grpc", "insecure_channel", "secure_channel", releases=SOME)
    @patches.wrap("grpc.aio", "insecure_channel", "secure_channel", releases=SOME)
    def channel(original: AnyFunction, target: str, *args: Any, **kwargs: Any) -> Any:
        admit("grpc", f"://{target.rpartition('/')[2]}", 443, may_be_early=True)
        return original(target, *args, **kwargs)

    @patches.wrap("zmq.sugar.socket:Socket", "connect", releases=SOME)
    def connect(original: AnyFunction, self: Any, addr: str) -> Any:
        if not str(addr).startswith(("inproc:", "ipc:")):
            admit("zmq", addr, 0, may_be_early=True)
        elif addr.startswith("ipc:") and not gate.ask("allows_unix", name=os.path.realpath(addr[len("ipc://") :])):
            raise ConnectionRefusedError(errno.ECONNREFUSED, os.strerror(errno.ECONNREFUSED))
        return original(self, addr)

    @patches.wrap("torch.distributed:TCPStore", "__init__", releases=SOME)
    def store(original: AnyFunction, self: Any, /, host_name: str, port: int, *args: Any, **kwargs: Any) -> None:
        admit("torch", f"://[{host_name}]" if ":" in host_name else f"://{host_name}", port, may_be_early=True)
        original(self, host_name, port, *args, **kwargs)

    def set_option(original: AnyFunction, self: Any, option: int, value: Any) -> Any:
        if option == importlib.import_module("pycurl").URL:
            url = os.fsdecode(value)
            admit("pycurl", url, 443 if url.startswith("https") else 80)
        return original(self, option, value)

    def from_uri(original: AnyFunction, uri: Any) -> Any:
        if re.match(r"(?!file|mock|fsspec)\w{2,}://", str(uri)):
            admit("pyarrow", str(uri).partition("?")[2], 443)
        return original(uri)

    patches.rebuild("pycurl", ["Curl"], lambda kind: _with_method(kind, "setopt", set_option), SOME)
    patches.rebuild("pyarrow._fs", ["FileSystem"], lambda kind: _with_method(kind, "from_uri", from_uri), SOME)


def addresses_in(text: str, port: int) -> list[tuple[str, int]]:
    """From URLs and from settings such as `host=db port=5432` or `SERVER=db,1433`."""
    if re.search(r"\bhost\W*=\W*/|unix_socket|\bservice=", text):
        return []
    ports = _PORT_IN_TEXT.findall(text) or [port]
    found = _HOST_IN_TEXT.findall(text)
    return [(host.strip("[]"), int(each)) for host, own in found for each in ([own] if own else ports)]


def _checked(original: Any, check: Callable[[Sequence[Any], Mapping[str, Any]], None]) -> Any:
    def call(function: AnyFunction, /, *args: Any, **kwargs: Any) -> Any:
        check(args, kwargs)
        return function(*args, **kwargs)

    if not isinstance(original, type):
        return around(original, call)
    return type(original.__name__, (original,), {"__init__": around(vars(original)["__init__"], call)})


def _with_method(kind: type, name: str, wrapper: AnyFunction) -> type:
    """Changes the class itself, whose instances native code makes too. A native type refuses setattr."""
    method: Any = around(getattr(kind, name), wrapper)
    for namespace in gc.get_referents(vars(kind)):
        namespace[name] = staticmethod(method) if isinstance(namespace[name], staticmethod) else method
    ctypes = importlib.import_module("ctypes")
    ctypes.pythonapi.PyType_Modified(ctypes.py_object(kind))
    return kind
