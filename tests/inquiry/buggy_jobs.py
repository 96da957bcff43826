"""Small jobs with one bug each, and the first fix. A place is a flag, a file, or the line marked `# fix`."""

from typing import NamedTuple

HEAD = """\
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
torch.manual_seed(0)
"""
CLASSIFY = """\
def fit(net, targets):
    for inputs, wanted in DataLoader(TensorDataset(torch.randn(len(targets), 4), targets), 16, shuffle=True):
        F.cross_entropy(net(inputs.cuda()), wanted.cuda()).backward()
"""
READ = "def read(path):\n    return torch.tensor([int(row) for row in open(path)])\n"


def rows(*groups):
    return "".join(f"{value}\n" for group in groups for value in group)


class Job(NamedTuple):
    source: str
    cause: str
    changed: str | None  # What the patch or the command then holds. None where no edit can be made.
    files: tuple[tuple[str, str], ...] = ()
    place: str = "# fix"
    arguments: tuple[str, ...] = ()


LINKS = (("starts.csv", rows([n * 7 % 20 for n in range(60)])), ("ends.csv", rows([n * 7 % 30 for n in range(90)])))

JOBS = {
    "default of a flag": Job(
        f"""{CLASSIFY}{READ}import argparse
parser = argparse.ArgumentParser()
parser.add_argument("--width", type=int, default=4)
parser.add_argument("--outputs", type=int, default=4)
fit(nn.Linear(4, parser.parse_args().outputs).cuda(), read("y.csv"))
""",
        "label-range",
        "--outputs 7",
        (("y.csv", rows(*[range(7)] * 12)),),
        "--outputs",
    ),
    "a size counted on one table": Job(
        """import pandas as pd
known, fresh = pd.read_csv("known.csv"), pd.read_csv("fresh.csv")
sizes = [known[column].nunique() for column in ("a", "b")]  # fix
tables = [nn.Embedding(size, 2).cuda() for size in sizes]
for (ids,) in DataLoader(TensorDataset(torch.tensor(known["b"].values)), 16):
    tables[1](ids.cuda())
for (ids,) in DataLoader(TensorDataset(torch.tensor(fresh["b"].values)), 16):
    tables[1](ids.cuda())
""",
        "unseen-category",
        "len({*known[column], *fresh[column]})",
        (
            ("known.csv", "a,b\n" + rows(f"{n % 3},{n % 8}" for n in range(96))),
            ("fresh.csv", "a,b\n" + rows(f"{n % 3},{n % 9}" for n in range(45))),
        ),
    ),
    "a counter that ends where the values do": Job(
        """class Game:
    def step(self, turn):
        self.turns = turn % 6 + 1
        total = int(torch.randint(1, 4, (2,)).sum())  # fix
        return total, self.turns
for state in map(Game().step, range(90)):
    F.one_hot(torch.tensor(state[:1]).cuda(), 5)
""",
        "label-range",
        "- 2",
    ),
    "overriding file and a sum": Job(
        f"""{CLASSIFY}{READ}import json
from heads import build
chosen = {{**json.load(open("base.json")), **json.load(open("site.json"))}}
fit(build(chosen["kinds"]).cuda(), read("y.csv"))
""",
        "label-range",
        '"kinds": 5',
        (
            ("y.csv", rows(*[range(6)] * 12)),
            ("base.json", '{"kinds": 3}'),
            ("site.json", '{\r\n "depth": 3,\r\n "kinds": 3\r\n}'),
            ("heads.py", "from torch import nn\ndef build(count):\n    return nn.Linear(4, count + 1)\n"),
        ),
        "site.json",
    ),
    "labels from one": Job(
        f"""{CLASSIFY}found = torch.tensor([int(row) for row in open("y.csv")])  # fix
fit(nn.Linear(4, 5).cuda(), found)
""",
        "label-range",
        "int(row) - 1",
        (("y.csv", rows(*[range(1, 6)] * 12)),),
    ),
    "void label": Job(
        f"""{READ}judge = nn.CrossEntropyLoss()  # fix
net = nn.Linear(4, 3).cuda()
for wanted in DataLoader(read("y.csv"), 8):
    judge(net(torch.randn(len(wanted), 4).cuda()), wanted.cuda())
""",
        "ignore-index",
        "ignore_index=255",
        (("y.csv", rows(*[(0, 1, 2, 255)] * 12)),),
    ),
    "typos": Job(
        f"{CLASSIFY}{READ}fit(nn.Linear(4, 3).cuda(), read('y.csv'))\n",
        "label-range",
        "-22\n",
        (("y.csv", rows(*[range(3)] * 20, [22], *[range(3)] * 20, [11])),),
        "y.csv",
    ),
    "stray in a small validation split": Job(
        f"""{CLASSIFY}{READ}net = nn.Linear(4, 2).cuda()
fit(net, read("y.csv"))
for wanted in DataLoader([int(row) for row in open("held.csv")], 4):
    F.cross_entropy(net(torch.randn(4, 4).cuda()), wanted.cuda())
""",
        "label-range",
        None,
        (("y.csv", rows(*[range(2)] * 16)), ("held.csv", rows([0, 2, 1, 0]))),
        "held.csv",
    ),
    "stray beside other lists of its length": Job(
        f"""{CLASSIFY}{READ}STAGES = ["warm", "main", "cool"]
for stage in STAGES:
    print({{"stage": stage, "loss": 0.5, "rate": 0.1}}, sorted(["red", "green", "blue"]))
fit(nn.Linear(4, 2).cuda(), read("y.csv"))
""",
        "label-range",
        None,
        (("y.csv", rows(*[range(2)] * 20, [2])),),
        "y.csv",
    ),
    "rare class with a name": Job(
        f"""{CLASSIFY}{READ}SPECIES = ["oak", "elm", "ash", "yew"]
WIDTH = 3  # fix
fit(nn.Linear(4, WIDTH).cuda(), read("y.csv"))
""",
        "label-range",
        "= 4",
        (("y.csv", rows(*[range(3)] * 40, [3, 3])),),
    ),
    "inclusive draw": Job(
        """import random
MOVES = 4
def explore():
    return random.randint(0, MOVES)  # fix
memory = [explore() for _ in range(200)]
scores = nn.Linear(2, MOVES).cuda()(torch.randn(200, 2).cuda())
scores.gather(1, torch.tensor(memory).cuda()[:, None])
""",
        "size-mismatch",
        " - 1)",
    ),
    "swapped arguments": Job(
        """class Pairs(nn.Module):
    def __init__(self):
        super().__init__()
        self.few, self.many = nn.Embedding(10, 2), nn.Embedding(30, 2)
    def forward(self, left, right):
        return self.few(left) * self.many(right)
net = Pairs().cuda()
for small, large in DataLoader(TensorDataset(torch.arange(60) % 10, torch.arange(60) % 30), 20):
    net(large.cuda(), small.cuda())  # fix
""",
        "size-mismatch",
        "net(small.cuda(), large.cuda())",
    ),
    "sizes given in the other order": Job(
        """class Pairs(nn.Module):
    def __init__(self, one, two):
        super().__init__()
        self.few, self.many = nn.Embedding(one, 2), nn.Embedding(two, 2)
    def forward(self, left, right):
        return self.few(left) * self.many(right)
shops, goods = 30, 10
net = Pairs(goods, shops).cuda()  # fix
for shop, good in DataLoader(TensorDataset(torch.arange(60) % 30, torch.arange(60) % 10), 20):
    net(shop.cuda(), good.cuda())
""",
        "size-mismatch",
        "Pairs(shops, goods)",
    ),
    "divided by another size": Job(
        """height, width = 3, 7
cells = torch.randperm(height * width)
line = cells // height  # fix
nn.Embedding(height, 2).cuda()(line.cuda())
""",
        "size-mismatch",
        "cells // width",
    ),
    "computed in other units": Job(
        """seconds = torch.tensor(range(0, 7200, 50))
slot = seconds // 60  # fix
nn.Embedding(24, 2).cuda()(slot.cuda())
""",
        "coordinate-range",
        None,
    ),
    "each split numbered apart": Job(
        f"""{CLASSIFY}net = nn.Linear(4, 3).cuda()
for path in ("y.csv", "held.csv"):
    found = torch.tensor([int(row) for row in open(path)])  # fix
    fit(net, found)
""",
        "label-range",
        None,
        (("y.csv", rows(*[range(3)] * 12)), ("held.csv", rows(*[range(3, 6)] * 8))),
    ),
    "last class means no object": Job(
        f"""{CLASSIFY}{READ}kinds = 4  # fix
fit(nn.Linear(4, kinds + 1).cuda(), torch.cat([read("y.csv"), torch.full((20,), kinds)]))
""",
        "label-range",
        "kinds = 7",
        (("y.csv", rows(*[range(7)] * 12)),),
    ),
    "stray in a JSON document": Job(
        f"""{CLASSIFY}import json
fit(nn.Linear(4, 3).cuda(), torch.tensor([row["kind"] for row in json.load(open("y.json"))]))
""",
        "label-range",
        '-{"kind": 33',
        (("y.json", "[\n" + ",\n".join(f'{{"kind": {n % 3 if n != 40 else 33}}}' for n in range(60)) + "\n]\n"),),
        "y.json",
    ),
    "head that is never called": Job(
        f"""{CLASSIFY}{READ}from collections import OrderedDict
class Body(nn.Module):
    def __init__(self):
        super().__init__()
        self.last = nn.Linear(4, 3)
    def forward(self, inputs):
        return self.last(inputs)
net = Body()
net.top = nn.Linear(4, 5)  # fix
fit(net.cuda(), read("y.csv"))
""",
        "label-range",
        "net.last = ",
        (("y.csv", rows(*[range(5)] * 12)),),
    ),
    "stale cache": Job(
        """import json, os
letters = {letter: at for at, letter in enumerate("abc")}
if not os.path.exists("ids.json"):
    json.dump([letters[letter] for letter in "abcabcab"], open("ids.json", "w"))
stored = torch.tensor(json.load(open("ids.json")))
nn.Embedding(len(letters), 2).cuda()(stored.cuda())
""",
        "vocab-size",
        "rename to ids.json.stale",
        (("ids.json", "[0, 3, 4, 0, 3, 4, 1, 2]"),),
        "ids.json",
    ),
    "stale counts": Job(
        f"""{CLASSIFY}{READ}import json
fit(nn.Linear(4, json.load(open("counts.json"))["kinds"]).cuda(), read("y.csv"))
""",
        "label-range",
        "rename to counts.json.stale",
        (
            ("y.csv", rows(*[range(5)] * 12)),
            ("counts.json", '{"kinds": 3}'),
            ("about.py", 'shown = ["counts.json"]\nopen("about.txt", "w").write(open("y.csv").read())\n'),
            (
                "count.py",
                'import json\nto = "counts.json"\nkinds = len(set(open("y.csv").read().split()))\n'
                'json.dump({"kinds": kinds}, open(to, "w"))\n',
            ),
        ),
        "counts.json",
    ),
    "small class in many masks": Job(
        """import enum
class Layout(enum.Enum):
    FIRST = "NCHW"
    LAST = "NHWC"
masks = torch.zeros(8, 20, 20, dtype=torch.long)
masks[:, 10:], masks[:, 0, :3] = 1, 2
net = nn.Conv2d(in_channels=1, out_channels=2, kernel_size=3, padding=2, dilation=2).cuda()  # fix
for batch in DataLoader([{"scan": torch.rand(1, 20, 20), "mask": mask} for mask in masks], 4):
    F.cross_entropy(net(batch["scan"].cuda()), batch["mask"].cuda())
""",
        "label-range",
        "out_channels=3",
    ),
    "growing text": Job(
        """places = nn.Embedding(8, 2).cuda()
def score(text):
    return places(torch.arange(text.shape[1], device="cuda"))
written = torch.zeros(1, 1).cuda()
for _ in range(20):
    score(written)  # fix
    written = torch.cat([written, written[:, :1]], 1)
""",
        "sequence-length",
        "[:, -8:]",
    ),
    "zero deviation": Job(
        """import numpy as np
table = np.stack([np.arange(32.0), np.full(32, 7.0)], 1)
scaled = (table - table.mean(0)) / table.std(0)  # fix
net = nn.Sequential(nn.Linear(2, 1), nn.Sigmoid()).cuda()
F.binary_cross_entropy(net(torch.tensor(scaled).float().cuda()), torch.ones(32, 1).cuda())
""",
        "nan-values",
        "+ 1e-8",
    ),
    "logits into BCE": Job(
        """net = nn.Linear(4, 1).cuda()
judge = nn.BCELoss()  # fix
for (inputs,) in DataLoader(TensorDataset(torch.randn(64, 4) * 9), 16):
    judge(net(inputs.cuda()), torch.ones(16, 1).cuda())
""",
        "value-range",
        "BCEWithLogitsLoss",
    ),
    "a table sized by the wrong setting": Job(
        """def build(many, few):
    assert few < many
    return torch.linspace(0, 1, few).cuda()  # fix
many, few = 400, 20
table = build(many, few)
for _ in range(5):
    table.gather(0, torch.randint(many, (30,)).cuda())
""",
        "size-mismatch",
        "linspace(0, 1, many)",
    ),
    "a loaded table of another run": Job(
        f"""{READ}import json
paths = json.load(open("paths.json"))
table = nn.Embedding.from_pretrained(torch.tensor(json.load(open(paths["table"])))).cuda()
table(read(paths["ids"]).cuda())
""",
        "vocab-size",
        None,
        (
            ("paths.json", '{"ids": "ids.csv",\n"table": "old.json"}'),
            ("old.json", str([[0.5]] * 10)),
            ("ids.csv", rows([n * 7 % 16 for n in range(48)])),
        ),
        "paths.json",
    ),
    "sample numbers as a batch's labels": Job(
        """for points, numbers in DataLoader(TensorDataset(torch.randn(40, 3), torch.arange(40)), batch_size=8):
    alike = points.cuda() @ points.cuda().T
    F.cross_entropy(alike, numbers.cuda())  # fix
""",
        "label-range",
        None,
    ),
    "labels that are first scattered": Job(
        f"""{READ}kinds = 5  # fix
weights = nn.Parameter(torch.randn(kinds, 3).cuda())
for wanted in DataLoader(read("y.csv"), 8):
    scores = F.linear(torch.randn(len(wanted), 3).cuda(), weights)
    F.cross_entropy(scores - torch.zeros_like(scores).scatter_(1, wanted.cuda()[:, None], 0.2), wanted.cuda())
""",
        "label-range",
        "kinds = 7",
        (("y.csv", rows(*[range(7)] * 8)),),
    ),
    "a marker that a cast wraps": Job(
        f"""{CLASSIFY}import numpy as np
raw = np.array([*range(120), *[-100] * 40])
fit(nn.Linear(4, 120).cuda(), torch.tensor(raw.astype("B")).long())  # fix
""",
        "lossy-cast",
        "torch.tensor(raw)",
    ),
    "a size that a dataclass carries": Job(
        f"""{READ}from dataclasses import dataclass
@dataclass
class Links:
    ends: torch.Tensor
    size: int
    @classmethod
    def load(cls):
        size = len(set(read("starts.csv").tolist()))  # fix
        return cls(read("ends.csv"), size)
links = Links.load()
table = nn.Embedding(links.size, 2).cuda()
for part in links.ends.split(3):
    table(part.cuda())
""",
        "vocab-size",
        None,
        LINKS,
    ),
    "a size that a class method passes on": Job(
        f"""{READ}from dataclasses import dataclass
@dataclass
class Links:
    ends: torch.Tensor
    size: int
    @classmethod
    def of(klass, size):
        return klass(read("ends.csv"), size)
def table_of(cls):
    return nn.Embedding(cls, 2).cuda()
size = len(set(read("starts.csv").tolist()))  # fix
links = Links.of(size)
table = table_of(links.size)
for part in links.ends.split(3):
    table(part.cuda())
""",
        "vocab-size",
        None,
        LINKS,
    ),
    "levels scaled by their number": Job(
        f"""{CLASSIFY}levels = 16
wave = torch.linspace(0, 30, 400).sin().mul(1.5).clamp(-1, 1)
steps = ((wave + 1) / 2 * levels).round().long()  # fix
fit(nn.Linear(4, levels).cuda(), steps)
""",
        "size-mismatch",
        "(levels - 1)",
    ),
}
