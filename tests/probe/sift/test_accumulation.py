"""Which training loops may change their number of batches to a step."""

import textwrap

import pytest

from assertdoc.probe.sift.accumulation import may_change

EVEN = [
    "STEP",
    "if (i + 1) % args.every == 0: STEP",
    "if i > 0 and i % cfg['every'] == 0:\n    STEP\n    updates += 1",
    "if (i + 1) % every == 0 or i + 1 == len(loader): STEP",
    "n = epoch * len(loader) + i\nis_due = n % every == 0\nif is_due: STEP",
    "pending += 1\nif pending >= every:\n    STEP\n    pending = 0",
    "n = i + size * epoch\nif n - last >= every:\n    STEP\n    last = n",
    "if (i + 1) % every:\n    continue\nSTEP",
    "loss = model(batch)\nif loss.isnan():\n    continue\nSTEP\nif i >= most:\n    break",
    "rate = min(1, i / 100)\nif phase == 'train' and scaler is not None: STEP",
    "loss = model(batch)\nif loss is not None and isfinite(loss): STEP",
    "if (i + 1) % every == 0 or (i + 1) >= len(loader): STEP",
    "if accelerator.sync_gradients: STEP",
]
UNEVEN = [
    "n = i + size * epoch\nif n <= warm:\n    self.every = ramp(n)\nif n - last >= self.every:\n    STEP\n    last = n",
    "every = min(1 + i // 20, 4)\nif i % every == 0: STEP",
    "if i % (1 if i < 20 else 4) == 0: STEP",
    "if i % schedule[epoch] == 0: STEP",
    "if i % every == 0:\n    STEP\n    every += 1",
    "if i < 20 or i % 4 == 0: STEP",
    "if i % every == 0: STEP\nif i == 20:\n    every = 4",
    "n = n + 1\nif n % schedule(n):\n    continue\nSTEP",
    "pending += 1\nif pending == every:\n    STEP\n    pending, every = 0, ramp(i)",
]


@pytest.mark.parametrize("body", EVEN + UNEVEN)
def test_a_loop_is_told_by_its_form(body, tmp_path):
    source = "for epoch in range(3):\n    for i, batch in enumerate(loader):\n" + textwrap.indent(body, " " * 8)
    (job := tmp_path / "job.py").write_text(source)
    line = source.partition("STEP")[0].count("\n") + 1
    assert may_change(str(job), line, has_an_odd_end=False) == (body in UNEVEN)
