"""`assertdoc replay --keep-going`."""

import pytest

JOB = """
import sys, torch
from torch.utils.data import DataLoader, TensorDataset
ids, labels = torch.arange(40) % 5, torch.arange(40) % 3
ids[[3, 4, 31]] = torch.tensor([5, 9, -2])
labels[17] = 3
model = torch.nn.Sequential(torch.nn.Embedding(5, 4), torch.nn.Linear(4, 3)).cuda()
for x, y in DataLoader(TensorDataset(ids, labels), batch_size=8, shuffle=True):
    scores = model(x.cuda())
    torch.nn.functional.cross_entropy(scores, y.cuda()).backward()
if len(sys.argv) > 1:
    open(sys.argv[1])
"""


@pytest.mark.parametrize(("flags", "arguments"), [((), ("absent.txt",)), (("--skim",), ())])
def test_every_bad_sample_is_listed_by_site(project, flags, arguments):
    project.write("train.py", JOB)
    run = project.replay("python", "train.py", *arguments, flags=("--keep-going", *flags))
    assert (run.code, run.report["outcome"]) == (1, "fault")
    sites = {site["line"]: site for site in run.report["keep_going"]["sites"]}
    assert sorted(site["line"] for site in run.report["keep_going"]["sites"]) == [8, 9]
    assert [sites[8][key] for key in ("samples", "bad", "minimum", "maximum")] == [[3, 4, 31], 3, -2, 9]
    assert [sites[9][key] for key in ("samples", "calls", "maximum")] == [[17], 1, 3]
    assert "3, 4, 31" in run.stdout
    assert run.report["keep_going"]["complete"] == (not arguments)
    assert (run.report["keep_going"]["error"] is not None) == bool(arguments)
    assert ("There may be more" in run.stdout) == bool(arguments)


def test_what_is_made_of_repaired_values_stays_on_its_gpu(project):
    project.write(
        "train.py",
        """
        import torch, torch.nn.functional as F
        layer, ids = torch.nn.Linear(5, 2).cuda(), torch.tensor([1, 7]).cuda()
        assert layer(F.one_hot(ids, 5).float()).is_cuda
        with torch.inference_mode():
            assert layer(F.one_hot(ids, 5).float()).is_cuda
        """,
    )
    result = project.replay("python", "train.py", flags=("--keep-going",)).report["keep_going"]
    assert (result["error"], [site["line"] for site in result["sites"]]) == (None, [3, 5])


def test_the_backward_pass_does_not_trip_over_a_fault_again(project):
    project.write(
        "train.py",
        """
        import torch, torch.nn.functional as F
        table, ids = torch.rand(5, 2).cuda().requires_grad_(), torch.tensor([1, 70_000]).cuda()
        table[ids].sum().backward()
        table.gather(0, ids[:, None]).sum().backward()
        table.index_select(0, ids).sum().backward()
        F.embedding_bag(ids[None], table).sum().backward()
        """,
    )
    result = project.replay("python", "train.py", flags=("--keep-going",)).report["keep_going"]
    assert result["complete"]
    assert [(site["line"], site["calls"]) for site in result["sites"]] == [(3, 1), (4, 1), (5, 1), (6, 1)]


@pytest.mark.slow
@pytest.mark.parametrize("way", ["--full", "--sift"])
def test_one_nan_row_hides_no_other(project, way):
    project.write(
        "train.py",
        """
        import torch
        from torch import nn
        rows = torch.arange(4000.0).view(2000, 2)
        rows[[700, 701, 790, 1300, 1900], 1] = float("nan")
        model = nn.Sequential(nn.Linear(2, 4), nn.BatchNorm1d(4), nn.Linear(4, 1), nn.Sigmoid()).cuda()
        optimizer = torch.optim.Adam(model.parameters())
        for number, x in enumerate(torch.utils.data.DataLoader(rows, 100)):
            optimizer.zero_grad()
            nn.BCELoss()(model.train(number < 15)(x.cuda()), torch.ones(100, 1).cuda()).backward()
            optimizer.step()
        """,
    )
    (site,) = project.replay("python", "train.py", flags=("--keep-going", way)).report["keep_going"]["sites"]
    assert (site["samples"], site["calls"]) == ([700, 701, 790, 1300, 1900], 3)


@pytest.mark.slow
def test_one_call_lists_all_its_samples(project):
    project.write(
        "train.py",
        """
        import torch
        from torch.utils.data import DataLoader
        table, masks = torch.zeros(5).cuda(), torch.zeros(4, 300, 300, dtype=torch.long)
        masks[0], masks[3, 7, 7] = 9, 9
        table[next(iter(DataLoader(masks, 4))).cuda()]
        table[next(iter(DataLoader(torch.arange(3000) % 2 * 9, 3000))).cuda()]
        """,
    )
    sites = project.replay("python", "train.py", flags=("--keep-going",)).report["keep_going"]["sites"]
    assert [site["samples"] for site in sites] == [[0, 3], list(range(1, 3000, 2))]
