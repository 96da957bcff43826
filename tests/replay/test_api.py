import shlex
import sys

import pytest
from replay_project import FAULT

import assertdoc


@pytest.mark.filterwarnings("ignore:assertdoc's file shield")
def test_run_replay_gives_the_outcome_and_shields_files(tmp_path):
    (kept := tmp_path / "kept").write_text("old")
    job = f"import torch; open({str(kept)!r}, 'w').close(); {FAULT}"

    result = assertdoc.run_replay([sys.executable, "-c", job], scratch=tmp_path)

    assert isinstance(result, assertdoc.Replay)
    assert (result.outcome, result.exit_code, kept.read_text()) == ("fault", 1, "old")


def test_a_command_in_one_string_is_refused():
    with pytest.raises(assertdoc.InputError, match="as a list"):
        assertdoc.run_replay("python train.py")


def test_a_job_that_a_background_script_starts_late_is_not_missed(tmp_path, monkeypatch):
    monkeypatch.setattr("assertdoc.replay.monitor._LINGER_SECONDS", 0.2)
    python = shlex.quote(sys.executable)
    script = f"{python} -c 'import torch'; (sleep 1; {python} -c 'import torch; {FAULT}'; true) &"
    assert assertdoc.run_replay(["bash", "-c", script], scratch=tmp_path).outcome == "fault"


def test_a_script_that_is_left_running_gives_no_verdict(tmp_path, monkeypatch):
    monkeypatch.setattr("assertdoc.replay.monitor._PATIENCE_SECONDS", 0.5)
    result = assertdoc.run_replay(["bash", "-c", "(sleep 60; true) &"], scratch=tmp_path)
    assert (result.outcome, result.verdict.reason) == ("inconclusive", "left-running")


def test_the_scratch_folder_is_made(project):
    project.scratch /= "new/folder"
    assert project.replay("true").report["output"].startswith(str(project.scratch))


@pytest.mark.parametrize("step", ["prepare_fix", "find_record", "find_fix"])
def test_an_error_in_a_later_step_does_not_cost_the_fault(tmp_path, monkeypatch, take_mistakes, step):
    monkeypatch.setattr(f"assertdoc.inquiry.investigation.{step}", lambda *_: {}["planted"])
    command = [sys.executable, "-c", f"import torch; {FAULT}"]
    result = assertdoc.run_replay(command, scratch=tmp_path, full=True, fix_time=0)
    assert (result.outcome, result.mistakes) == ("fault", (take_mistakes(),))
    assert "KeyError: 'planted'" in result.mistakes[0]


@pytest.mark.parametrize("seed", [-1, 2**32])
def test_a_seed_that_python_would_refuse_is_refused_at_once(seed):
    with pytest.raises(assertdoc.InputError, match=r"seed must be in 0\.\.4294967295"):
        assertdoc.run_replay([sys.executable, "-c", "pass"], seed=seed)
