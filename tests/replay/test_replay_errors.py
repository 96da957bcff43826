"""A device error is the job's, and an error of the simulation is not."""

import pytest

from assertdoc.protocol.facts import Absent
from assertdoc.protocol.gate import StopKind
from assertdoc.protocol.messages import Raised
from assertdoc.replay.missing_software import for_want_of
from assertdoc.replay.replay_errors import excuse
from assertdoc.replay.result import ScriptError
from assertdoc.replay.shield.stops import Stop, without_early_calls


def test_a_device_error_names_the_tensor_and_the_dropped_move(project):
    project.write(
        "job.py",
        """
        import torch
        try:
            torch.linalg.svd(torch.ones(2, 2).cuda().half())
        except RuntimeError:
            import traceback; traceback.print_exc()
        mean = torch.zeros(3)
        mean.to("cuda")
        torch.ones(3).cuda() - mean
        """,
    )
    run = project.replay("python", "job.py")
    error, tensor = run.report["error"], run.report["error"]["misplaced"]
    assert (run.code, error["line"], error["type"]) == (1, 8, "RuntimeError")
    assert (tensor["name"], tensor["made"]["line"], tensor["moved"]["line"], tensor["dropped"]) == ("mean", 6, 7, True)
    assert "mean = mean.to(device)" in run.stdout


@pytest.mark.parametrize(
    ("call", "handler", "reason"),
    [
        ("torch.cuda.comm.gather([], newer_option=1)", "pass", "probe-failure"),
        ("torch.cuda.Stream().newer_attribute", "logging.exception('failed')", "probe-failure"),
    ],
)
def test_a_job_that_catches_our_error_is_not_clean(project, call, handler, reason):
    imports = "import logging, torch, torch.cuda.comm"
    project.write("job.py", f"{imports}\ntorch.ones(1).cuda() + 1\ntry:\n    {call}\nexcept Exception:\n    {handler}")
    run = project.replay("python", "job.py")
    assert (run.code, run.reason, run.report["inconclusive"]["line"]) == (3, reason, 4)


def test_an_error_of_ours_beside_the_verdict_is_shown_and_costs_only_its_part(project, take_mistakes):
    project.write(
        "job.py",
        """
        import torch
        from _assertdoc.probe.origins.op_observer import Origins
        Origins._spread = lambda *_: {}["planted"]
        table = torch.nn.Embedding(3, 2).cuda()
        table(torch.tensor([7]).cuda())
        """,
    )
    run = project.replay("python", "job.py", flags=("--verbose",))
    assert (run.code, run.report["fault"]["value"]) == (1, 7)
    assert "Errors in assertdoc" in run.stdout and "KeyError: 'planted'" in run.stdout
    assert take_mistakes().count("KeyError: 'planted'") == 1


@pytest.mark.parametrize(
    ("message", "is_the_packages"),
    [
        ("cannot import name 'AdamW' from 'transformers' (/envs/apex/lib/site-packages/transformers/main.py)", False),
        (r"cannot import name 'load' from 'utils' (C:\apex\utils.py)", False),
        ("/envs/a/lib/site-packages/apex/_C.so: undefined symbol: _ZN2at", True),
        ("Please install it from https://example.org/nvidia/apex", True),
    ],
)
def test_a_folder_that_is_named_after_a_cuda_package_excuses_no_error(message, is_the_packages):
    as_an_extension = excuse(Raised("ImportError", message, ()), "overlay")
    as_absent = for_want_of(ScriptError("ImportError", message), [Absent("package", "apex")], "", used_gpu=True)
    assert (as_an_extension is not None, as_absent is not None) == (is_the_packages, is_the_packages)


def test_only_a_call_to_this_machine_is_excused_by_a_moved_port():
    moved = Stop(StopKind.PORT, "8000 41234")
    early = [Stop(StopKind.CONNECTION, target) for target in ("127.0.0.1:8000", "[::1]:8000")]
    withheld = [Stop(StopKind.CONNECTION, target) for target in ("203.0.113.9:8000", "127.0.0.1:8001")]
    assert list(without_early_calls(dict.fromkeys([*early, moved, *withheld], 1))) == [moved, *withheld]
