"""How a Replay reads."""

import dataclasses
import shlex

import jsonschema
import pytest
from replay_project import SCHEMA

import assertdoc
from assertdoc.protocol.facts import FaultFacts, Frame, Progress, Undecided, Violation
from assertdoc.replay.fix_result import Counts, Coverage, Remedy
from assertdoc.replay.options import Options
from assertdoc.replay.result import Replay, ScriptError, Shield
from assertdoc.report import markdown, terminal
from assertdoc.report.replay.as_json import replay_json
from assertdoc.report.replay.screen import replay_document
from assertdoc.report.replay.wording import REASONS

STACK = (
    Frame("/home/me/train.py", 24, "forward", "c = self.emb(chunks)", user=True),
    Frame("/env/site-packages/transformers/gpt2.py", 80, "forward", "self.wte(ids)", user=False),
    Frame("/env/site-packages/torch/nn/functional.py", 9, "embedding", "torch.embedding(w, ids)", user=False),
)
VIOLATION = Violation("embedding", "index-select", "index", "0..5", 7, 6, (1, 3), (8, 8), "int64", 2, 0, 8)
FAULT = FaultFacts(VIOLATION, STACK, module="emb", rank=1, step=3)


def replay(verdict, command=("python", "train.py"), shield="overlay"):
    progress = Progress(3, 120, 8)
    return Replay(command, Options(gpus=2), "/home/me", verdict, progress, 2.0, None, "2.13", (), Shield(shield), "log")


def text(result):
    return terminal.render(replay_document(result), width=80)


@pytest.mark.parametrize(
    "verdict",
    [None, FAULT, ScriptError("KeyError", "long\n" * 90, STACK), *(Undecided(id, "why", STACK) for id in REASONS)],
)
def test_every_outcome_fits_one_screen_and_the_schema(verdict):
    lines = text(replay(verdict)).splitlines()
    assert len(lines) <= 20
    assert max(map(len, lines)) <= 80
    jsonschema.validate(replay_json(replay(verdict)), SCHEMA)


def test_a_fault_gives_the_line_the_value_and_the_limit():
    words = " ".join(text(replay(FAULT)).split())
    assert words.startswith("train.py:24 would assert on CUDA")
    for fact in ("step 3, rank 1, module emb", "7 at [1, 3], allowed 0..5", "2 of 64", "transformers/gpt2.py:80"):
        assert fact in words


def test_a_job_with_no_code_of_the_users_is_reported_at_the_librarys_line_once():
    result = replay(dataclasses.replace(FAULT, stack=STACK[1:]))
    assert text(result).startswith("transformers/gpt2.py:80 would assert")
    assert text(result).count("gpt2.py") == 1
    assert replay_json(result)["fault"]["line"] == 80


def test_a_tensor_subclass_is_not_named_as_the_caller_of_the_op():
    subclass = Frame("/env/site-packages/monai/meta_tensor.py", 336, "__torch_function__", "", user=False)
    assert "embedding in transformers/gpt2.py:80" in text(replay(dataclasses.replace(FAULT, stack=(*STACK, subclass))))


def test_an_error_is_shown_without_its_colours():
    assert "ValueError: do not" in text(replay(ScriptError("ValueError", "do \x1b[1mnot\x1b[0m", STACK)))


def test_a_librarys_exit_call_is_not_shown_as_the_failing_line():
    report = text(replay(ScriptError("SystemExit", "exit status 1", STACK[1:])))
    assert report.startswith("The job failed")
    assert "torch.embedding" not in report


def test_the_suggested_command_survives_a_shell():
    command = ("python", "my job.py", "$(reboot)", "it's")
    line = next(line for line in text(replay(FAULT, command)).splitlines() if "--pdb" in line)
    assert shlex.split(line) == ["assertdoc", "replay", "--gpus=2", "--pdb", "--", *command]


def test_the_jobs_words_stay_text():
    document = replay_document(replay(ScriptError("ValueError", "\x1b[2J[red] <img src=x> `a`", STACK)))
    assert "\\x1b[2J[red]" in terminal.render(document)
    assert "`` ValueError: \\x1b[2J[red] <img src=x> `a` ``" in markdown.render(document)


def test_the_report_claims_nothing_for_the_shield_and_says_when_it_was_off():
    assert "untouched" not in text(replay(None))
    assert "--allow-writes" in text(replay(None, shield="off"))


def test_a_clean_replay_of_a_failed_run_is_not_good_news():
    log = assertdoc.explain("RuntimeError: CUDA error: device-side assert triggered\n")
    assert "not reproduced" in terminal.render(replay_document(replay(None), log=log))
    assert "not reproduced" not in text(replay(None))


def test_a_clean_run_that_printed_a_traceback_says_so():
    assert "printed a traceback" in text(dataclasses.replace(replay(None), printed_traceback=True))


def test_an_index_from_the_end_is_not_counted_as_out_of_range():
    fault = dataclasses.replace(FAULT, violation=dataclasses.replace(VIOLATION, rule="-6..5", lowest=-6))
    counts = Counts(10, 3, -7, 7, 4, {-7: 1, -1: 4, 0: 3, 7: 2}, Coverage(10, 10, 1, True))
    words = " ".join(text(dataclasses.replace(replay(fault), remedy=Remedy(counts))).split())
    assert "out of range: -7 (1 time), 7 (2 times)." in words
