"""A throwaway project in which tests run the real `assertdoc replay`."""

import json
import os
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from typing import Any

import jsonschema
import psutil
import pytest

ASSERTDOC = [sys.executable, "-c", "from assertdoc.cli.main import main; main()"]
SCHEMA = json.loads(resources.files("assertdoc").joinpath("schemas/replay.schema.json").read_text())
for definition in (SCHEMA, *SCHEMA["$defs"].values()):
    definition["additionalProperties"] = False  # So a field that report/replay/json_types.py lacks fails a test.
FAULT = "torch.zeros(3).cuda()[torch.tensor([7]).cuda()]"
_WAYS = ("--full", "--skim", "--sift", "--recording", "--device")


@dataclass
class Run:
    code: int
    report: dict[str, Any]
    stdout: str
    stderr: str

    @property
    def output(self) -> str:
        return Path(self.report["output"]).read_text()

    @property
    def reason(self) -> str | None:
        return (self.report["inconclusive"] or {}).get("reason")


class Project:
    timeout = 900 if os.name == "nt" else 90  # Wine is slow to start a process.
    default_flags = ("--fix-time=0",)  # A test's own flags come later, and win.
    default_way = ("--full",)  # One trial, unless a test names a way. With (), the replay chooses.

    def __init__(self, folder: Path) -> None:
        self.path, self.scratch, self.report = folder / "project", folder / "scratch", folder / "report.json"
        self.path.mkdir()
        self.scratch.mkdir()
        path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
        self.env = {**os.environ, "PATH": path, "OMP_NUM_THREADS": "1", "COLUMNS": "80"}
        self.env["ASSERTDOC_CACHE"] = str(folder / "kept")
        self.env.pop("CUDA_VISIBLE_DEVICES", None)

    def write(self, name: str, text: str) -> Path:
        file = self.path / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(textwrap.dedent(text).lstrip("\n"))
        return file

    def command(self, *job: str, flags: tuple[str, ...] = ()) -> list[str]:
        names_a_way = any(flag.partition("=")[0] in _WAYS for flag in flags)
        flags = (*self.default_flags, *(() if names_a_way else self.default_way), *flags)
        return [*ASSERTDOC, "replay", "--report", str(self.report), "--scratch", str(self.scratch), *flags, "--", *job]

    def replay(self, *job: str, flags: tuple[str, ...] = (), stdin: str = "") -> Run:
        self.report.unlink(missing_ok=True)
        done = self.run(*self.command(*job, flags=flags), stdin=stdin)
        if done.returncode == 2 and "cannot use --shield" in done.stderr and "its own test" not in done.stderr:
            pytest.skip(done.stderr.strip().splitlines()[-1])
        assert self.report.exists(), done.stderr
        return Run(done.returncode, self.read_report(), done.stdout, done.stderr)

    def run(self, *command: str, stdin: str = "", timeout: float = 0) -> subprocess.CompletedProcess[str]:
        timeout = timeout or self.timeout
        options = {"cwd": self.path, "env": self.env, "capture_output": True, "text": True, "timeout": timeout}
        return subprocess.run(command, input=stdin, **options)

    def read_report(self) -> dict[str, Any]:
        report = json.loads(self.report.read_text())
        jsonschema.validate(report, SCHEMA)
        return report

    def snapshot(self) -> dict[Path, object]:
        """Every name, content, mode and time in the project."""
        return {
            path: (path.is_file() and hash(path.read_bytes()), path.lstat().st_mode, path.lstat().st_mtime_ns)
            for path in self.path.rglob("*")
        }

    def survivors(self) -> list[psutil.Process]:
        """Live processes that work in this project."""
        processes = psutil.process_iter(["cwd", "name"])
        return [process for process in processes if (process.info["cwd"] or "").endswith(str(self.path))]
