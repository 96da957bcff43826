"""`--log` and `--save-repro`."""

import dataclasses
import sys
from pathlib import Path

import pytest

import assertdoc
from assertdoc.cli.inputs import diagnose_files
from assertdoc.database.loading import load_configured
from assertdoc.database.replay_rules import reproducers
from assertdoc.explain.logs.log_paths import expand
from assertdoc.inquiry.same_fault import compare, why_not_reproduced
from assertdoc.protocol.facts import FaultFacts, Frame, Violation
from assertdoc.report.replay.reproducer import reproducer

WHERE = "block: [0,0,0], thread: [0,0,0] Assertion"
LOOKUP = f"Indexing.cu:1308: indexSelectLargeIndex: {WHERE} `srcIndex < srcSelectDimSize` failed.\n"
GATHER = (
    f"IndexKernelUtils.cu:16: vectorized_gather_kernel: {WHERE} "
    '`ind >=0 && ind < ind_dim_size && "vectorized gather kernel index out of bounds"` failed.\n'
)
LABEL = f"Loss.cu:250: nll_loss_forward_reduce_cuda_kernel_2d: {WHERE} `t >= 0 && t < n_classes` failed.\n"
BCE_TARGET = f"Loss.cu:95: operator(): {WHERE} `target_val >= zero && target_val <= one` failed.\n"
ERROR = "RuntimeError: CUDA error: device-side assert triggered\n"
BLOCKING = f"""Traceback (most recent call last):
  File "train.py", line 9, in <module>
    {{}}
  File "/env/site-packages/torch/nn/functional.py", line 2, in embedding
    return torch.embedding(weight, input, padding_idx, scale_grad_by_freq, sparse)
{ERROR}Compile with `TORCH_USE_CUDA_DSA` to enable device-side assertions.
"""
STACK = (Frame("/home/me/train.py", 24, "forward", "c = self.emb(chunks)", user=True),)
EMBEDDING = FaultFacts(Violation("embedding", "index-select", "index", "0..5", 7, 6), STACK)
BCE_INPUT = FaultFacts(Violation("binary_cross_entropy", "bce-range", "input", "0..1", 2.0), STACK)


@pytest.mark.parametrize(
    ("log", "fault", "verdict"),
    [
        (LOOKUP, EMBEDDING, "same"),
        (GATHER, EMBEDDING, "same"),
        (LABEL, EMBEDDING, "different"),
        (LABEL + LOOKUP, EMBEDDING, "different"),
        (BCE_TARGET, BCE_INPUT, "different"),
        (ERROR, EMBEDDING, "unknown"),
        ("torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB\n", EMBEDDING, "different"),
        (LOOKUP + BLOCKING.format("c = self.emb(chunks)"), EMBEDDING, "same"),
        (LOOKUP + BLOCKING.format("w = self.words(ids)"), EMBEDDING, "different"),
    ],
)
def test_a_fault_is_compared_through_the_ops_that_print_the_line(log, fault, verdict):
    assert compare(assertdoc.explain(log), fault).verdict == verdict


def test_the_reason_for_a_clean_replay_comes_from_the_log():
    assert "other data" in why_not_reproduced(assertdoc.explain(LOOKUP)).reason
    assert (
        "not a device assert" in why_not_reproduced(assertdoc.explain("CUDA out of memory. Tried to allocate\n")).reason
    )


def test_the_whole_report_and_a_reproducer_that_overwrites_nothing(project):
    project.write("job.log", LOOKUP)
    mine = project.write("out/repro.py", "mine")
    project.write(
        "train.py",
        """
        import torch
        table = torch.nn.Embedding(5000, 4).cuda()
        secrets = torch.utils.data.TensorDataset(torch.tensor([4321, 4321, 4999, 4321]))
        for (ids,) in torch.utils.data.DataLoader(secrets, batch_size=2):
            ids = ids.cuda() + 1
            table(ids)
        """,
    )
    run = project.replay("python", "train.py", flags=("--log", "job.log", "--save-repro", "out"))
    fault, words = run.report["fault"], " ".join(run.stdout.split())
    assert (fault["sample"], fault["cause"], run.report["log"]["verdict"]) == (2, "vocab-size", "same")
    assert (fault["origin"]["changes"][0]["site"]["line"], fault["limit"]["site"]["line"]) == (5, 2)
    for fact in ("2 of secrets", "`+ 1` at train.py:5 gives 5000", "made at train.py:2", "5001 rows", "same assert"):
        assert fact in words
    assert len(run.stdout.splitlines()) <= 24

    assert (mine.read_text(), run.report["reproducer"]) == ("mine", str(Path("out", "repro-2.py")))
    assert "432" not in (project.path / "out/repro-2.py").read_text()
    assert "torch.embedding(" in project.run(sys.executable, "out/repro-2.py").stderr


def test_a_clean_replay_of_a_failed_log_is_not_reproduced(project):
    project.write("job.log", LOOKUP)
    run = project.replay(
        "python", "-c", "import torch; torch.ones(1).cuda() + 1", flags=("--log=job.log", "--save-repro=out")
    )
    assert (run.code, run.report["log"]["verdict"], run.report["reproducer"]) == (0, "not-reproduced", None)
    assert "other data" in run.stdout
    assert not (project.path / "out").exists()


@pytest.mark.parametrize(
    "flags", [("--log=missing.log",), ("--save-repro=job.log/x",), ("--log=job.log", "--output=job.log")]
)
def test_a_bad_path_is_refused_before_the_job_starts(project, flags):
    log = project.write("job.log", LOOKUP)
    done = project.run(*project.command("python", "-c", "pass", flags=flags))
    assert (done.returncode, log.read_text(), list(project.scratch.iterdir())) == (2, LOOKUP, [])


def test_every_template_fails_in_its_own_op(tmp_path):
    from probe.origins.programs import result_of

    index = Violation("", "", "index", "0..5", 7, 6, (1,), (3,), "int64")
    chance = Violation("", "", "input", "0..1", -1.0, None, (1,), (3,), "float32")
    special = {
        **dict.fromkeys(("binary_cross_entropy", "multinomial", "bernoulli", "poisson", "normal"), chance),
        "embedding_bag.offsets": dataclasses.replace(index, rule="offsets, up to 9", bound=None, position=(2,)),
        "repeat_interleave": dataclasses.replace(index, rule="a sum of 6", bound=None, position=None),
        "assert_async": dataclasses.replace(index, value=0, position=(), shape=(), dtype="bool"),
    }
    wanted, functions = {}, []
    for number, key in enumerate(reproducers()):
        op, _, argument = key.partition(".")
        base = special.get(key) or special.get(op) or index
        found = wanted[f"case_{number}"] = dataclasses.replace(base, op=op, argument=argument or base.argument)
        functions.append(f"def case_{number}():\n    exec({reproducer(FaultFacts(found, STACK))!r}, {{}})\n")
    job = tmp_path / "templates.py"
    job.write_text("".join(functions))
    got = {name: result_of(job, name).violation for name in wanted}
    assert [(found.op, found.value) for found in got.values()] == [(found.op, found.value) for found in wanted.values()]


def test_the_log_is_compared_through_the_users_own_patterns(tmp_path, monkeypatch):
    line = f"lookup.cu:12: find: {WHERE} `row < rows` failed."
    (tmp_path / "pyproject.toml").write_text('[tool.assertdoc]\npatterns = ["mine"]\n')
    (tmp_path / "mine/asserts").mkdir(parents=True)
    (tmp_path / "mine/asserts/own-lookup.toml").write_text(
        'family = "index-select"\ntitle = "A bad row"\nexplanation = "The row must exist."\ncauses = ["vocab-size"]\n'
        f'ops = ["embedding"]\n[[match]]\nconditions = ["row < rows"]\n[example]\nmatches = "{line}"\nnear_miss = "x"\n'
    )
    (tmp_path / "job.log").write_text(line + "\n")
    monkeypatch.chdir(tmp_path)
    assert compare(diagnose_files(*expand(["job.log"]), load_configured()), EMBEDDING).verdict == "same"
