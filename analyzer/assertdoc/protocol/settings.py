"""What the runner asks of the probe."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypeVar

from .tagged_json import decode, encode
from .way import Way

Question = TypeVar("Question")

_LONGEST_TEMP = 60

# The kinds of stand-in, as `skim/stand_ins.py` describes them. A skim's first run has the first.
FALLING, LOW, HIGH, ERRATIC = STAND_INS = "falling", "low", "high", "erratic"

ShieldKind = Literal["overlay", "landlock", "sandbox-exec", "python", "off"]
PORTABLE_SHIELDS = ("landlock", "sandbox-exec", "python")  # These give the job the view in `common/file_view/`.

# A replay tells the job's own `guard()` through this variable whether it may still raise.
GUARD_ROLE, RAISES, STANDS_ASIDE = "ASSERTDOC_GUARD_ROLE", "raises", "stands-aside"


@dataclass
class Settings:
    records: str  # The folder that receives the probe's records.
    project: str  # The command's working folder.
    # None means one GPU unless the launcher says more. Read it late: like CUDA, it follows a script that sets
    # CUDA_VISIBLE_DEVICES after `import torch`.
    gpus: int | None = None
    max_steps: int | None = None
    pdb: bool = False
    scratch: str = ""  # The run's own folder, laid out as in `Layout`.
    shield: ShieldKind = "off"
    sealed: bool = False  # The system stops native code too. The supervisor sets this and the next two.
    gate: str = ""  # The port and token for questions to the supervisor.
    supervisor: int = 0  # Its process id.
    way: Way = Way.FULL
    watch: tuple[object, ...] = ()  # The trial's questions.
    keep_going: bool = False
    visible_devices: str | None = None  # CUDA_VISIBLE_DEVICES, as the replay found it.
    default_gpus: int = 1  # Without `gpus`. A library that is its own launcher raises it.
    recording: Sequence[str] = ()  # The rings whose batches take the place of the loaders' own.
    provide: tuple[str, ...] = ()  # CUDA-only packages that pass for installed, even where the import is optional.
    room: int = 2  # The most ranks that a batch job gets.
    array_task: int | None = None  # None for the first.
    kept: str = ""  # The folder of files that earlier replays kept.
    maps: str = ""  # The folder of dataset maps that earlier trials of this replay finished.
    stand_ins: str = FALLING
    seed: int = 0  # For the generators that the job leaves unseeded.

    def __post_init__(self) -> None:
        self.way = Way(self.way)  # JSON has only its text.

    def asks(self, kind: type[Question]) -> Question | None:
        return next((question for question in self.watch if isinstance(question, kind)), None)

    def save(self, path: str) -> None:
        with open(path, "w", encoding="utf-8") as file:
            file.write(encode(self))

    @classmethod
    def load(cls, path: str) -> Settings:
        with open(path, encoding="utf-8") as file:
            settings: Settings = decode(file.read())
        return settings


class Layout:
    """The paths inside a run's scratch folder, on which the runner and the probe agree."""

    def __init__(self, scratch: str) -> None:
        self.root = scratch
        self.output = os.path.join(scratch, "output.log")
        self.files = os.path.join(scratch, "files")  # What the job wrote, under its absolute path.
        self.run = os.path.join(scratch, "run")  # Machinery, removed when the job has ended.
        self.owner = os.path.join(self.run, "owner")  # The process and the machine that use the folder.
        self.settings = os.path.join(self.run, "settings.json")
        self.real_gpus = os.path.join(self.run, "real-gpus")  # Exists only if the job may use them.
        self.leaves_ports = os.path.join(self.run, "leaves-ports")  # Exists if the job must listen on others.
        self.held = os.path.join(self.run, "held")  # Exists while the job must wait for its changed files.
        self.changed = os.path.join(self.run, "changed.json")  # Then lists them.
        self.records = os.path.join(self.run, "records")
        self.requests = os.path.join(self.run, "requests")  # Those that a server is working on.
        self.answered = os.path.join(self.run, "answered")  # Exists once it has answered the one that is sent again.
        self.site = os.path.join(self.run, "site")  # Goes on PYTHONPATH; holds only a sitecustomize.
        self.shims = os.path.join(self.run, "bin")
        self.shim_script = os.path.join(self.run, "shim.py")
        self.launcher = os.path.join(self.run, "launch.py")
        self.bash_env = os.path.join(self.run, "bash_env")
        self.temp = os.path.join(self.run, "tmp")
        self.short_temp = self.temp  # Or a link to it: multiprocessing puts sockets there, whose paths must be short.
        if len(self.temp) > _LONGEST_TEMP and os.access("/tmp", os.W_OK):
            self.short_temp = f"/tmp/{os.path.basename(scratch)}-tmp"
        self.upper = os.path.join(self.run, "upper")  # The portable shield's copies.
        self.kept = os.path.join(self.run, "kept")  # Files for later replays.
        self.tombstones = os.path.join(self.run, "deleted")
        self.debugger_input = os.path.join(self.run, "pdb.in")
        self.debugger_output = os.path.join(self.run, "pdb.out")
