"""The fixed sentences of a replay's report."""

from typing import NamedTuple

from assertdoc.protocol.reasons import Reason

PROBLEMS = {
    "advanced-index": "index out of range",
    "scatter-gather": "{op} index out of range",
    "index-select": "{op} index out of range",
    "index-write": "{op} index out of range",
    "compiled-index": "index out of range in compiled code",
    "class-target": "class label out of range",
    "bce-range": "{op} {argument} outside 0..1",
    "bad-probabilities": "{op} got invalid probabilities",
    "illegal-address": "{op} {argument} out of range",
}

LOG_VERDICTS = {"same": "the same assert", "different": "a different failure", "unknown": "cannot tell"}


class Explanation(NamedTuple):
    headline: str
    next_step: str = ""  # Empty where the advice depends on the job.


_ON_THE_GPU = "run the job on the GPU with `CUDA_LAUNCH_BLOCKING=1` and give the log to `assertdoc explain`."

REASONS = {
    Reason.TIMEOUT: Explanation(
        "time ran out before the job ended",
        "Raise `--timeout`, or resume the job from a checkpoint close to the failure.",
    ),
    Reason.MAX_STEPS: Explanation(
        "the step limit came before the job ended",
        "Raise `--max-steps` past the step at which the real run failed.",
    ),
    Reason.INTERRUPTED: Explanation(
        "the replay was interrupted",
        "To reach the failure sooner, resume the job from a checkpoint close to it.",
    ),
    Reason.NO_TORCH: Explanation(
        "the command never loaded torch",
        "Give the command that does the training itself. It needs Python 3.9 or later.",
    ),
    Reason.NO_GPU: Explanation(
        "`--device cuda` needs a GPU, and the job has none",
        "A replay on the CPU finds most faults too:",
    ),
    Reason.DEVICE_ASSERT: Explanation(
        "a kernel asserted on the GPU",
        "Give the output file below to `assertdoc explain`.",
    ),
    Reason.LEFT_RUNNING: Explanation(
        "the command ended, but left a script running in the background",
        "Replay the Python command by itself, or end the launcher with `wait`.",
    ),
    Reason.RUNS_ELSEWHERE: Explanation(
        "the job tried to start work out of the replay's reach",
        "That would use real GPUs and your real files. Replay the command that it starts, without that wrapper.",
    ),
    Reason.UNJUDGED: Explanation("the skim found no fault, but some checks need real weights"),
    Reason.STAND_IN: Explanation(
        "the job stopped on a value that the skim had made up",
        "This may not happen with real weights, and the code after it was not checked.",
    ),
    **dict.fromkeys((Reason.SIFTED, Reason.SKIPPING), Explanation("the sift found no fault")),
    Reason.RECORDING_SOUND: Explanation("the recorded batches hold no bad value"),
    Reason.RECORDING_PARTIAL: Explanation("the recording may lack the failing step's inputs"),
    Reason.RECORDING_CUT_SHORT: Explanation("the job stopped before the recorded batches were checked"),
    Reason.RECORDING_UNUSED: Explanation(
        "the job did not take the recorded batches",
        "Check that this is the same job, with the same data and the same loaders. ",
    ),
    Reason.NOT_STARTED: Explanation(
        "the command could not be started", "If it is a script, put `bash` or `python` before it."
    ),
    Reason.ESCAPED: Explanation(
        "a process loaded torch out of the replay's sight",
        "Replay that command directly, or let its launcher keep PYTHONPATH. It needs Python 3.9 or later.",
    ),
    Reason.KILLED: Explanation(
        "the job was killed",
        "SIGKILL usually means that memory ran out: try a smaller batch or fewer workers. For another "
        "signal, see the end of the job's output.",
    ),
    Reason.OUT_OF_MEMORY: Explanation(
        "this machine ran out of memory",
        "Try a smaller batch, or a machine with more memory.",
    ),
    Reason.CUDA_ONLY_EXTENSION: Explanation("the job needs an extension that runs only on CUDA"),
    Reason.OPTIONAL_PACKAGE: Explanation("the job needs a CUDA-only package that is not installed"),
    Reason.SLURM: Explanation(
        "the job asks Slurm for something that cannot be done on one machine",
        "Nothing was submitted. Replay the command that the script starts.",
    ),
    Reason.TOO_FEW_RANKS: Explanation(
        "the job has its number of ranks written in",
        "Take it from `SLURM_NTASKS` or `WORLD_SIZE`. If each rank is a task, `--gpus N` starts up to N of them.",
    ),
    Reason.MISSING_PROGRAM: Explanation(
        "the job needs a program or file that this machine lacks",
        "Install it, or leave out the line that needs it. If that line only sets up an environment, activate yours "
        "before the replay. If it starts the training, replay the Python command by itself.",
    ),
    Reason.CPU_ONLY_ERROR: Explanation(
        "the CPU refuses an op that CUDA would run",
        f"This is not the assert that you are looking for. To get past it, {_ON_THE_GPU}",
    ),
    Reason.NOT_SIMULATED: Explanation(
        "the job uses a part of CUDA that is not simulated",
        f"Skip that call for the replay, or {_ON_THE_GPU}",
    ),
    Reason.TOO_FEW_GPUS: Explanation(
        "the job wants more GPUs than were simulated",
        "Replay with `--gpus N`, where N is the number that the real run had.",
    ),
    Reason.WRITE_REFUSED: Explanation(
        "the protection of your files seems to have got in the job's way",
        "Do that step yourself, and replay the Python command alone. With a backup of your checkpoints and logs, "
        "`--allow-writes` turns the protection off.",
    ),
    Reason.PROGRAM_REFUSED: Explanation(
        "the job starts a program that this machine cannot confine",
        "It was not run. Do that step yourself and leave it out of the replay, or replay on a recent Linux. With a "
        "backup, `--allow-writes` runs the job once, unprotected.",
    ),
    Reason.NETWORK_STOPPED: Explanation(
        "the job needs a server that the replay keeps it from",
        "A replay lets out only what is known to be a read. Switch that part of the job off for the replay.",
    ),
    Reason.SCRATCH_FULL: Explanation(
        "the scratch folder ran out of space",
        "Delete the folder of the job's files below, and choose a larger disk with `--scratch`.",
    ),
    Reason.LOST_PEER: Explanation(
        "one rank ended early, and the others lost it",
        "The line above is only where they waited. Look in the job's output for why that rank stopped.",
    ),
    Reason.UNSUPPORTED_TORCH: Explanation("this version of torch is not supported", f"Upgrade torch, or {_ON_THE_GPU}"),
    Reason.PROBE_FAILURE: Explanation(
        "assertdoc itself failed",
        f"This says nothing about your job. Please report it with the output file below. Meanwhile, {_ON_THE_GPU}",
    ),
}
