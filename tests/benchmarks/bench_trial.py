"""What a second trial costs against the first, on a small job and under Trainer.

python tests/benchmarks/bench_trial.py
"""

import contextlib
import os
import sys
import tempfile
import time
from pathlib import Path

from targets import Targets

from assertdoc.protocol.way import Way
from assertdoc.replay.observer import Observer
from assertdoc.replay.options import Options
from assertdoc.replay.session import Session
from assertdoc.replay.trial import Trial

_MOST = 0.75  # Of the first trial's time. What torch imports only for an optimiser is paid for again.
SMALL = """
import torch
model = torch.nn.Linear(4, 3).cuda()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for label in (0, 1, 2, 3):
    torch.nn.functional.cross_entropy(model(torch.ones(1, 4).cuda()), torch.tensor([label]).cuda()).backward()
    optimizer.step()
"""
TRAINER = """
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments
model = GPT2LMHeadModel(GPT2Config(n_layer=1, n_embd=16, n_head=1, vocab_size=50))
rows = [{"input_ids": [token] * 4, "labels": [token] * 4} for token in range(51)]
Trainer(model, TrainingArguments("out", report_to=[]), train_dataset=rows).train()
"""


def seconds_of(session: Session, trials: list[Trial]) -> float:
    began = time.perf_counter()
    results = list(session.run_together(trials, str))
    if not all(result.evidence.faults for result in results):
        sys.exit(f"a trial missed the fault: {results[0].verdict}")
    return (time.perf_counter() - began) / len(trials)


def main() -> int:
    os.environ.update(OMP_NUM_THREADS="1", HF_HUB_OFFLINE="1")
    targets = Targets()
    for name, source in {"a small job": SMALL, "Trainer": TRAINER}.items():
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            Path("job.py").write_text(source)
            with Session([sys.executable, "job.py"], Options(way=Way.FULL, scratch=folder), Observer()) as session:
                plain, changed = session.trial(), session.trial(files={os.path.abspath("job.py"): source.encode()})
                first, cold = seconds_of(session, [plain]), seconds_of(session, [changed])
                cores = session.footprint.room()
                together = seconds_of(session, [changed] * cores)
                session.expect([changed])  # It starts up beside another trial, as a fix's does beside the survey.
                seconds_of(session, [plain])
                expected = seconds_of(session, [changed])
        print(f"{name}: the first trial takes {first:.1f} s, a second {cold / first:.2f} times that,", end=" ")
        print(f"and each of {cores} side by side {together / first:.2f} times")
        if cores > 1:
            targets.verdict(expected <= first * _MOST, f"  with a head start, {expected / first:.2f} times", str(_MOST))
    return targets.exit_status


if __name__ == "__main__":
    sys.exit(main())
