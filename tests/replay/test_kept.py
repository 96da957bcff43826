"""What a replay downloads, and what it keeps for the next one."""

import os
import signal
import subprocess
from pathlib import Path

import pytest
from loopback_hub import Hub
from replay_project import ASSERTDOC, FAULT

from assertdoc.protocol.kept_files import DOWNLOADS, SEALED_AT
from assertdoc.protocol.settings import Layout
from assertdoc.replay.kept_folder import keep_finished

pytestmark = pytest.mark.slow

WEIGHTS = "model.safetensors"
MODEL = """
    import torch, transformers
    model = transformers.AutoModel.from_pretrained("team/model").cuda()
    print("sum", model.embed_tokens.weight.sum().item())
    model(torch.tensor([[1, 4096]]).cuda())
"""
FETCH = f"from huggingface_hub import hf_hub_download\npath = hf_hub_download('team/model', '{WEIGHTS}')\n"


@pytest.fixture
def hub(project, tmp_path):
    (tmp_path / "served").mkdir()
    with Hub(tmp_path / "served") as server:
        project.env.pop("HF_HUB_OFFLINE", None)
        project.env.update(HF_ENDPOINT=server.url, HF_HOME=str(project.path / "hf"), NO_PROXY="127.0.0.1")
        yield server
        server.shutdown()


def test_the_bytes_of_a_first_skim_a_first_replay_and_a_second(project, hub):
    import transformers

    config = transformers.LlamaConfig(vocab_size=4096, hidden_size=64, intermediate_size=64, num_hidden_layers=1)
    model = transformers.LlamaModel(config)
    model.save_pretrained(hub.folder)
    project.write("job.py", MODEL)
    before, size = project.snapshot(), (hub.folder / WEIGHTS).stat().st_size

    skim, in_skim = project.replay("python", "job.py", flags=("--skim",)), hub.sent()
    first, in_first = project.replay("python", "job.py"), hub.sent()
    second, in_second = project.replay("python", "job.py"), hub.sent()

    print(f"of {size} bytes: {in_skim=}, {in_first=}, {in_second=}")
    assert [run.report["fault"]["value"] for run in (skim, first, second)] == [4096] * 3
    assert 0 < in_skim[WEIGHTS] < size / 100 and in_first == {WEIGHTS: size} and not in_second
    assert all(f"sum {model.embed_tokens.weight.sum().item():.4f}"[:-2] in run.output for run in (first, second))
    assert project.snapshot() == before  # The real cache is inside the project.
    kept = second.report["kept"]
    assert kept["size"] > size and kept["folder"] == project.env["ASSERTDOC_CACHE"]

    Path(kept["folder"], "downloads", "notes.txt").write_text("not ours")
    project.run(*ASSERTDOC, "clear-cache")
    assert [path.name for path in Path(kept["folder"]).rglob("*") if path.is_file()] == ["notes.txt"]


@pytest.mark.parametrize("shield", ["overlay", "landlock", "python"])
def test_half_a_download_is_not_kept_and_a_job_cannot_spoil_a_whole_one(project, hub, shield):
    (hub.folder / WEIGHTS).write_bytes(b"w" * 50_000)
    project.write("job.py", FETCH + "print(open(path).read() == 'w' * 50_000)\nopen(path, 'w').write('x' * 50_000)")
    flags = "--shield", shield
    project.replay("true", flags=flags)  # Skips where the shield is not to be had.
    hub.stalls_at = WEIGHTS
    with subprocess.Popen(project.command("python", "job.py", flags=flags), cwd=project.path, env=project.env) as run:
        stalled = hub.stalled.wait(60)
        run.send_signal(signal.SIGINT)
    assert stalled and project.read_report()["kept"] is None
    hub.stalls_at = None
    for sent in ({WEIGHTS: 50_000}, {}):
        assert project.replay("python", "job.py", flags=flags).output.endswith("True\n") and hub.sent() == sent
    (hub.folder / WEIGHTS).write_bytes(b"w" * (17 << 20))  # The job gets a link to so large a file.
    edit = "with open(path, 'r+') as file:\n print(file.read(1))\n file.seek(0)\n file.write('x')"
    project.write("large.py", FETCH + edit)
    assert [project.replay("python", "large.py", flags=flags).output for _ in range(2)] == ["w\n", "w\n"]
    assert not (project.path / "hf").exists()


def test_a_skim_has_the_real_integers_and_takes_the_whole_file_if_it_must(project, hub):
    import torch
    from safetensors.torch import save_file

    save_file(
        {"ids": torch.tensor([2, 7]), "weight": torch.ones(5, 9000), "on": torch.tensor([True])}, hub.folder / WEIGHTS
    )
    uses = "t = load_file(path)\nt['weight'].cuda()[t['ids'].cuda() * t['on'].cuda()]"
    project.write("job.py", f"{FETCH}from safetensors.torch import load_file\n{uses}")
    for hub.sends_parts in (True, False):
        fault = project.replay("python", "job.py", flags=("--skim",)).report["fault"]
        assert (fault["value"], fault["bound"], hub.sent()[WEIGHTS] < 1000) == (7, 5, hub.sends_parts)
        project.run(*ASSERTDOC, "clear-cache")


def test_torchs_own_weights_are_kept(project, hub):
    import torch

    torch.save({"a": torch.ones(2)}, hub.folder / "net.pth")
    project.env["TORCH_HOME"] = str(project.path / "torch")
    project.write("job.py", f"import torch\ntorch.hub.load_state_dict_from_url('{hub.url}/resolve/net.pth')\n{FAULT}")
    for fetches in (True, False):
        assert project.replay("python", "job.py").report["outcome"] == "fault" and bool(hub.sent()) == fetches


@pytest.mark.skipif(os.name != "posix", reason="reads a folder's mode")
def test_downloads_are_private_where_run_has_made_the_folder_before(tmp_path, monkeypatch):
    (kept := tmp_path / "kept").mkdir(0o755)
    monkeypatch.setenv("ASSERTDOC_CACHE", str(kept))
    layout = Layout(str(tmp_path / "scratch"))
    (download := Path(layout.kept, DOWNLOADS, "0" * 32)).parent.mkdir(parents=True)
    download.write_text("weights")
    os.utime(download, (SEALED_AT, SEALED_AT))
    assert keep_finished(layout, "", 0).size == len("weights")
    assert (kept / DOWNLOADS).stat().st_mode & 0o077 == 0
