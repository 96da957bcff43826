"""Long jobs under a sift. Each asserts what the sift found, and that it ran only a few batches."""

import collections
import itertools
import random

import simulation
import torch
import torch.nn.functional as F
from simulation import stop_of
from torch import nn
from torch.utils.data import DataLoader

from assertdoc.protocol.sift_messages import WaitForLoaders

ROWS, BAD = 300, 250


class Rows:
    def __init__(self, make, count=ROWS):
        self.make, self.count = make, count

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        return self.make(index)


class Job:
    def __init__(self, rows=5):
        self.table = nn.Embedding(rows, 3).cuda()
        self.optimizer = torch.optim.SGD(self.table.parameters(), lr=0.1)

    def step(self, ids):
        self.table(ids.cuda()).sum().backward()
        self.optimizer.step()

    def train(self, loader, ids_of=lambda batch: batch):
        for batch in loader:
            self.step(ids_of(batch))


def _ids(bad=BAD, count=ROWS, **options):
    return DataLoader(Rows(lambda row: torch.tensor([9 if row == bad else row % 5]), count), **options)


def _ran():
    return simulation.probe.batches.read - simulation.probe.batches.skipped


def _finds(action, value, step=BAD, sample=BAD, most=30):
    fault = stop_of(action)
    found = fault.violation.value, fault.step, fault.sample and fault.sample.index
    assert found == (value, step, sample) and fault.is_step_known and _ran() <= most, (found, _ran())


def warm_up():
    nn.Linear(1, 1).cuda()(torch.ones(1).cuda()).backward()
    torch.optim.SGD([torch.ones(1)], lr=1).step()
    simulation.probe.steps = 0


def check_a_new_extreme_from_a_worker():
    _finds(lambda: Job().train(_ids(batch_size=2, num_workers=1)), 9, step=BAD // 2)


def check_small_and_large_tensors_arrive_whole_from_a_worker():
    def ids_of(batch):
        row, large = batch
        assert large.is_shared() and not row.is_shared() and large.eq(row).all()
        return row

    loader = DataLoader(Rows(lambda row: (row, torch.full((9000,), row)), 40), num_workers=1)
    assert stop_of(lambda: Job(30).train(loader, ids_of)).violation.value == 30


def check_the_batches_that_run_are_pinned():
    def ids_of(batch):
        assert batch.is_pinned()
        return batch

    _finds(lambda: Job().train(_ids(pin_memory=True), ids_of), 9)


def check_a_small_column_among_large_ones():
    job, wide = Job(), nn.Embedding(900, 3).cuda()
    loader = DataLoader(Rows(lambda row: torch.tensor([row * 3, 5 if row == BAD else row % 5])))
    _finds(lambda: job.train(loader, lambda x: (wide(x.cuda()[:, 0]), x[:, 1])[1]), 5)


def check_a_label_between_the_classes_and_the_void():
    job = Job()

    def train():
        for labels in DataLoader(Rows(lambda row: torch.tensor([255, 77 if row == BAD else row % 3]))):
            F.cross_entropy(job.table(torch.arange(2).cuda()), labels[0].cuda(), ignore_index=255).backward()
            job.optimizer.step()

    _finds(train, 77)


def check_an_index_against_another_tensors_size():
    job = Job()
    graphs = Rows(lambda row: (torch.ones(4 + row % 9, 3), torch.tensor([0, 3 + row % 9 + (row == BAD)])))

    def train():
        for nodes, edges in DataLoader(graphs, batch_size=None):
            (nodes.cuda() * job.table.weight[0])[edges.cuda()].sum().backward()
            job.optimizer.step()

    _finds(train, 4 + BAD % 9)


def check_a_longer_input_behind_padding():
    loader = DataLoader(Rows(lambda row: (torch.arange(8) < (5 if row == BAD else 1 + row % 4)).long() * 7))
    _finds(lambda: Job().train(loader, lambda ids: ids.ne(0).cumsum(1)), 5)


def check_floats_that_become_indices():
    loader = DataLoader(Rows(lambda row: torch.tensor([1.0 if row == BAD else random.random()])))
    random.seed(0)
    _finds(lambda: Job().train(loader, lambda x: (x * 5).long()), 5)


def check_a_nan_that_becomes_an_index():
    loader = DataLoader(Rows(lambda row: torch.tensor([float("nan") if row == BAD else 1.0])))
    assert stop_of(lambda: Job().train(loader, lambda x: x.int())).step == BAD


def check_text_that_is_tokenized_after_the_loader():
    words = {"ant": 0, "bee": 1, "cat": 7}
    loader = DataLoader(Rows(lambda row: "ant cat" if row == BAD else ("ant bee", "bee ant")[row % 2]))
    fault = stop_of(lambda: Job().train(loader, lambda texts: torch.tensor([words[w] for w in texts[0].split()])))
    assert (fault.violation.value, fault.step) == (7, BAD) and _ran() < 10


def check_a_loader_of_row_numbers_runs_each():
    stored = torch.tensor([9 if row == 20 else 1 for row in range(40)])
    loader = DataLoader(range(40), sampler=[0, 39, *range(1, 39)])
    assert stop_of(lambda: Job().train(loader, lambda rows: stored[rows])).violation.value == 9


def check_ids_that_only_rise_do_not_all_run():
    Job(ROWS).train(DataLoader(Rows(lambda row: torch.tensor([row]))))
    assert _ran() < 8 and simulation.probe.real_steps == ROWS


def check_accumulation_over_epochs():
    job = Job()

    def train():
        for loader in (_ids(bad=None, count=103), _ids()):
            for number, ids in enumerate(loader):
                job.table(ids.cuda()).sum().backward()
                if number % 4 == 3:
                    job.optimizer.step()

    _finds(train, 9, step=103 // 4 + BAD // 4)


def check_accumulation_that_is_seen_to_grow_leaves_the_step_unknown():
    job = Job()
    loader = DataLoader(Rows(lambda row: torch.ones(1 + row // 50, dtype=torch.long) * (9 if row == BAD else 1)))

    def train():
        for ids in loader:  # Each new length runs.
            job.table(ids.cuda()).sum().backward()
            if ids.numel() < 3:
                job.optimizer.step()

    fault = stop_of(train)
    assert (fault.sample.index, fault.is_step_known) == (BAD, False)


def _accumulating(*loaders):
    job = Job()

    def train():
        for loader in loaders:
            for number, ids in enumerate(loader):
                job.table(ids.cuda()).sum().backward()
                if number % 4 == 3 or number + 1 == len(loader):
                    job.optimizer.step()

    return stop_of(train)


def check_a_last_step_that_the_sift_misses_leaves_the_step_unknown():
    assert not _accumulating(_ids(bad=None, count=103), _ids()).is_step_known


def check_epochs_of_whole_steps_keep_the_step():
    fault = _accumulating(_ids(bad=None, count=104), _ids())
    assert (fault.step, fault.is_step_known) == (104 // 4 + BAD // 4, True)


def check_a_scaler_keeps_the_step():
    job, scaler = Job(), torch.amp.GradScaler()

    def train():
        for ids in _ids():
            scaler.scale(job.table(ids.cuda()).sum()).backward()
            scaler.step(job.optimizer)
            scaler.update()

    _finds(train, 9)


def check_a_loop_that_fetches_ahead():
    def ahead(loader):
        held = []
        for batch in loader:
            yield from held
            held = [batch]
        yield from held

    _finds(lambda: Job().train(ahead(_ids())), 9)


def check_a_resumed_loop_that_passes_over_its_first_batches():
    later = (ids for number, ids in enumerate(_ids()) if number >= 30)
    _finds(lambda: Job().train(later), 9, step=BAD - 30, most=40)


def check_loaders_side_by_side_stay_paired():
    job, numbers = Job(ROWS), DataLoader(Rows(lambda row: torch.tensor([row])))
    pairs = []
    for left, right in zip(numbers, DataLoader(Rows(lambda row: torch.tensor([row, 0])))):  # noqa: B905
        pairs.append((left, right))
        job.step(torch.cat([left, right], 1))
    assert len(pairs) < 10 and all(left[0, 0] == right[0, 0] for left, right in pairs)
    assert simulation.probe.real_steps == ROWS


def _told(kind):
    return [fact for fact in simulation.sink.records if type(fact).__name__ == kind]


def check_a_break_that_is_switched_off_and_settings_that_are_left_alone():
    job, smoke_test, settings = Job(), False, collections.defaultdict(int)

    def train():
        for step, ids in enumerate(_ids()):
            job.step(ids)
            if smoke_test and step >= settings["limit"]:
                break

    _finds(train, 9)
    assert not settings and [fact.doubt for fact in _told("Unconfirmed")] == ["length"]


def check_validation_that_waits_for_a_count():
    job, validation = Job(), _ids(bad=3, count=5)
    simulation.probe.settings.watch = (WaitForLoaders(),)

    def train():
        for step, ids in enumerate(_ids(bad=None), 1):
            job.step(ids)
            if step % 12 == 0:
                job.train(validation)

    _finds(train, 9, step=12 + 3, sample=3)
    assert not _told("Unconfirmed")


def check_two_ordinary_values_that_meet():
    pairs = Rows(lambda row: torch.tensor([3, 3] if row == BAD else [(3, 0), (0, 3), (1, 1)][row % 3]))
    _finds(lambda: Job().train(DataLoader(pairs), lambda x: x[:, 0] + x[:, 1]), 6, most=5)


def check_one_rare_value_in_the_middle_of_a_computed_range():
    loader = DataLoader(Rows(lambda row: torch.tensor([777 if row == BAD else 2 * (row * 37 % 999)])))
    _finds(lambda: Job().train(loader, lambda x: x.cuda() % 2 * 8), 8, most=5)


def check_a_change_in_place_reaches_the_job_only_once():
    loader = DataLoader(Rows(lambda row: torch.tensor([0 if row == BAD else 1 + row % 5])))
    _finds(lambda: Job().train(loader, lambda ids: ids.sub_(1)), -1, most=5)


def check_a_buffer_that_each_batch_is_copied_into():
    buffer = torch.zeros(1, 1, dtype=torch.long).cuda()
    _finds(lambda: Job().train(_ids(), lambda ids: (buffer[:].copy_(ids), buffer)[1]), 9, most=5)


def check_a_branch_that_one_batch_takes():
    loader = DataLoader(Rows(lambda row: torch.tensor([1, 0] if row == BAD else [row % 5, 1])))
    _finds(lambda: Job().train(loader, lambda x: x[:, 0] if x[:, 1].all() else x[:, 0] + 6), 7, most=5)


def check_lengths_that_differ_in_every_batch():
    job, lengths = Job(), random.Random(0).sample(range(2, 2000), ROWS)
    loader = DataLoader(Rows(lambda row: torch.full((lengths[row],), 3 if row == BAD else 2)))

    def train():
        for ids in loader:
            F.cross_entropy(job.table(ids.cuda())[:, :-1].reshape(-1, 3), ids.cuda()[:, 1:].reshape(-1)).backward()
            job.optimizer.step()

    _finds(train, 3, most=20)


def check_one_hot_labels():
    _finds(lambda: Job().train(_ids(), lambda ids: F.one_hot(ids.cuda(), 5)), 9, most=8)


def check_lists_that_the_job_makes_tensors_of():
    rows = Rows(lambda row: [row % 5, 9 if row == BAD else row * row % 5, row])
    fault = stop_of(lambda: Job().train(DataLoader(rows, collate_fn=list), lambda x: torch.tensor(x[0])[:2]))
    assert (fault.violation.value, fault.step) == (9, BAD) and _ran() < 5


def check_names_that_reach_no_check():
    loader = DataLoader(Rows(lambda row: (f"{row}.png", torch.tensor([9 if row == BAD else row % 5, 0]))))
    _finds(lambda: Job().train(loader, lambda batch: batch[1][:, [0]]), 9, most=8)


def _rows_with_a_gap(clean):
    layer = nn.Linear(2, 1).cuda()
    for x in DataLoader(Rows(lambda row: torch.tensor([row, float("nan") if row == BAD else 1.0])), 2):
        F.binary_cross_entropy(clean(layer(x.cuda())).sigmoid(), torch.ones(2, 1).cuda())


def check_a_nan_in_the_data_that_reaches_a_check():
    fault = stop_of(lambda: _rows_with_a_gap(lambda x: x))
    assert (fault.violation.value, fault.sample.index, fault.violation.family) == ("nan", BAD, "bce-range")
    assert "maths" in [fact.doubt for fact in _told("Unconfirmed")] and _ran() < 6


def check_a_nan_that_the_model_drops():
    _rows_with_a_gap(torch.nan_to_num)
    assert _ran() < 8


def check_fifty_loaders_side_by_side():
    loaders = [_ids(bad=BAD if number == 37 else None) for number in range(50)]
    fault = stop_of(lambda: Job().train(zip(*loaders), torch.cat))  # noqa: B905
    assert (fault.violation.value, fault.step) == (9, BAD) and _ran() <= 6 * 50, (fault.step, _ran())


def check_the_shuffle_is_that_of_a_real_run():
    torch.manual_seed(3)
    torch.empty(5, 3).normal_()
    wanted = torch.cat(list(DataLoader(range(ROWS), shuffle=True))).tolist().index(BAD)
    torch.manual_seed(3)
    _finds(lambda: Job().train(_ids(shuffle=True)), 9, step=wanted, most=ROWS + 5)


def check_a_model_too_big_to_draw_for_leaves_the_order_in_doubt():
    torch.manual_seed(3)
    job = Job()
    nn.Linear(30_000, 30_000)
    stop_of(lambda: job.train(_ids(shuffle=True)))
    assert "order" in [fact.doubt for fact in _told("Unconfirmed")]


def check_a_pass_that_the_job_leaves_is_not_called_whole():
    job = Job()
    job.train(_ids(bad=None))
    assert simulation.probe.batches.unfinished == 0
    job.step(next(iter(_ids())))
    assert simulation.probe.batches.unfinished == 1


def check_later_epochs_end_quickly():
    job, loader = Job(), _ids(bad=None, shuffle=True)
    for _ in range(4):
        job.train(loader)
    assert simulation.probe.batches.read < 1.5 * ROWS and simulation.probe.real_steps == 4 * ROWS
    assert _ran() <= 4 + 3 * 2


def check_augmented_epochs_are_read_whole():
    job, calls = Job(), itertools.count()
    loader = DataLoader(Rows(lambda row: torch.tensor([9 if next(calls) == 2 * ROWS + BAD else random.randrange(5)])))
    assert stop_of(lambda: [job.train(loader) for _ in range(3)]).step == 2 * ROWS + BAD


def check_a_dataset_that_refuses_to_give_its_length():
    class Unsized(Rows):
        def __len__(self):
            raise NotImplementedError

    _finds(lambda: Job().train(DataLoader(Unsized(_ids().dataset.make), sampler=range(ROWS))), 9)


def check_a_pass_that_only_counts_gets_every_batch():
    assert sum(len(ids) for ids in _ids(count=40)) == 40


def check_a_bank_of_features_is_not_blamed_for_being_short():
    job = Job()
    bank = torch.cat([job.table(ids.cuda()) for ids in _ids(bad=None)])
    assert stop_of(lambda: bank[torch.tensor([ROWS - 1]).cuda()]).reason == "skipping"


def check_every_bad_sample_runs_when_the_job_goes_on():
    faults = []
    simulation.sink.fault = faults.append
    Job().train(DataLoader(Rows(lambda row: torch.tensor([9 if row % 100 == 50 else row % 5]))))
    assert [fault.sample.index for fault in faults] == [50, 150, 250] and _ran() < 12


def check_the_step_of_a_resumed_job():
    job = Job()
    saved = job.optimizer.state_dict()
    job.optimizer.load_state_dict({**saved, "state": {0: {"step": torch.tensor(41_000.0)}}})
    fault = stop_of(lambda: job.train(_ids()))
    assert (fault.step, fault.job_step) == (BAD, 41_000 + BAD)


def _plays(action):
    """How often the tapes were played."""
    from assertdoc.probe.sift.tape import Tape

    calls, play = [], Tape.play
    Tape.play = lambda *args: calls.append(None) or play(*args)
    action()
    return len(calls)


def check_batches_of_one_shape_are_judged_together():
    job = Job()
    loader = DataLoader(Rows(lambda row: torch.tensor([1, -100, -99 if row == 1500 else row % 3]), 2000))

    def train():
        for labels in loader:
            F.cross_entropy(job.table(torch.arange(3).cuda()), labels[0].cuda()).backward()
            job.optimizer.step()

    assert _plays(lambda: _finds(train, -99, step=1500, sample=1500, most=5)) < 300


def check_a_bundle_keeps_its_batches_apart():
    """The sum over a batch fails, though the sum over any column of the bundle may not."""
    loader = DataLoader(Rows(lambda row: torch.tensor(3 if row in (1500, 1501) else row % 2), 2000), 2)
    assert _plays(lambda: _finds(lambda: Job().train(loader, lambda x: x.cumsum(0)), 6, 750, None, 5)) < 300


def check_a_loader_that_fills_one_buffer_is_not_read_ahead():
    buffer = torch.zeros(1, dtype=torch.long)
    loader = DataLoader(range(ROWS), collate_fn=lambda rows: buffer.fill_(9 if rows[0] == BAD else 1))
    assert stop_of(lambda: Job().train(loader)).step == BAD


def check_a_loader_that_fills_one_dict_is_not_read_ahead():
    held = {}
    loader = DataLoader(
        range(ROWS), collate_fn=lambda rows: held.update(ids=torch.tensor([rows[0] == BAD]) * 9) or held
    )
    assert stop_of(lambda: Job().train(loader, lambda batch: batch["ids"])).step == BAD


def check_values_that_are_only_moved_about_need_no_play():
    loader = DataLoader(Rows(lambda row: {"ids": torch.tensor([1, 5 if row == 1500 else row % 5])}, 2000))

    def train():
        Job().train(loader, lambda batch: F.pad(batch["ids"], (0, 1))[:, 1:])

    assert _plays(lambda: _finds(train, 5, step=1500, sample=1500, most=5)) < 140
    assert simulation.probe.batches.read == 1501


def check_a_column_that_no_check_gets_may_be_out_of_range():
    loader = DataLoader(Rows(lambda row: torch.tensor([99, 5 if row == 1500 else row % 5]), 2000))
    assert _plays(lambda: _finds(lambda: Job().train(loader, lambda x: x[:, 1]), 5, 1500, 1500, 5)) < 300


def check_batches_that_were_only_read_ahead_do_not_count_as_checked():
    job = Job(10)
    for ids in DataLoader(Rows(lambda row: torch.tensor([9 if row == 135 else 1]), 190)):
        job.step(ids)
        if ids.item() == 9:
            break
    assert simulation.probe.batches.unfinished == 1 and simulation.probe.batches.read == 136


class _Forever:
    def __init__(self, count):
        self.count = count

    def __iter__(self):
        return itertools.cycle([row] for row in range(self.count))


class _KeepsItsWorkers(DataLoader):
    def __init__(self, rows):
        super().__init__(rows, batch_sampler=_Forever(len(rows)))
        self.iterator = super().__iter__()

    def __len__(self):
        return len(self.dataset)

    def __iter__(self):
        for _ in range(len(self)):
            yield next(self.iterator)


def check_epochs_that_are_counted_out_of_an_endless_iterator():
    job, training, validation = Job(), _KeepsItsWorkers(_ids(bad=None).dataset), _KeepsItsWorkers(_ids().dataset)

    def train():
        job.train(training), job.train(training)
        assert simulation.probe.batches.unfinished == 1
        job.train(validation)

    _finds(train, 9, step=2 * ROWS + BAD)


def check_an_endless_sampler_is_left_once_every_sample_is_checked():
    from assertdoc.probe.sift import reader

    reader._LAPPING_SECONDS, unread = 0, _ids()
    stop = stop_of(lambda: Job().train(DataLoader(_ids(bad=None).dataset, batch_sampler=_Forever(ROWS))))
    assert stop.reason == "sifted" and simulation.probe.batches.unfinished == len([unread])
    assert {"unread", "uncounted"} <= {fact.event for fact in _told("Sifting")}


def check_a_sampler_of_many_laps_is_read_to_its_end():
    from assertdoc.probe.sift import reader

    reader._LAPPING_SECONDS = 0
    Job().train(DataLoader(_ids(bad=None).dataset, batch_sampler=[[row % ROWS] for row in range(30 * ROWS)]))
    assert simulation.probe.real_steps == 30 * ROWS


def check_a_mask_that_selects_among_the_models_outputs():
    job, kept = Job(), random.Random(0).sample(range(1, 2000), ROWS)
    loader = DataLoader(Rows(lambda row: (torch.arange(2000) < kept[row], torch.tensor(9 if row == BAD else 1))))

    def ids_of(batch):
        mask, scores = batch[0].cuda(), job.table.weight[0, 0].expand(1, 2000)
        torch.zeros_like(scores)[mask] = scores[mask]
        return batch[1]

    _finds(lambda: job.train(loader, ids_of), 9, most=25)
