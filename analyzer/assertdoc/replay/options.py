"""What the user can ask of a replay."""

from dataclasses import dataclass
from typing import Literal

from assertdoc.protocol.settings import ShieldKind
from assertdoc.protocol.way import Way
from assertdoc.replay.recording import Recording


@dataclass(frozen=True)
class Options:
    gpus: int | None = None
    max_steps: int | None = None
    timeout: float | None = None  # Seconds.
    pdb: bool = False
    shield: ShieldKind | Literal["auto"] = "auto"
    scratch: str | None = None  # The folder in which the run's scratch folder is made.
    way: Way = Way.AUTO
    allow_unjudged: bool = False
    keep_going: bool = False
    recording: Recording | None = None  # The job gets its batches in place of its own.
    provide: tuple[str, ...] = ()  # CUDA-only packages that pass for installed, even where the import is optional.
    array_task: int | None = None  # Of a Slurm array job; None for the first.
    seed: int | None = None  # For what the job leaves unseeded. The session draws one if there is none.
    allow_reads: tuple[str, ...] = ()  # Hosts and sockets at which the user says that the job only reads.
    only_if_sealed: bool = False  # For a replay that nobody has asked for by name.
    favours: Way | None = None  # What the failed run's log points to.
    fix_seconds: float | None = None  # For the search for a fix: 0 skips it, and None fits it to the job.

    @property
    def on_gpu(self) -> bool:
        return self.way is Way.GPU

    def flags(self) -> list[str]:
        """Those needed to meet the same fault again. A suggested command never switches the shield off."""
        flags = {f"--gpus={self.gpus}": self.gpus is not None, self.way.flag: self.way is not Way.AUTO}
        flags.update({f"--provide={name}": not self.on_gpu for name in self.provide})
        flags.update({f"--allow-reads={address}": True for address in self.allow_reads})
        flags[f"--array-task={self.array_task}"] = self.array_task is not None
        return [flag for flag, is_set in flags.items() if is_set]
