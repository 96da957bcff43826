import io

import pytest
from log_builder import (
    ASSERTED,
    BCE,
    COMPILED,
    CUBLAS,
    CUDA,
    DSA,
    INDEX,
    LABEL,
    LOOKUP,
    SAMPLES,
    essence,
    flood,
    line,
    prefixed,
    traceback,
)

from assertdoc import InputError, explain
from assertdoc.report.diagnosis import diagnosis_document

VECTORIZED = (
    CUDA + "IndexKernelUtils.cu:16: vectorized_gather_kernel",
    'ind >=0 && ind < ind_dim_size && "vectorized gather kernel index out of bounds"',
)
MASK = (CUDA + "NLLLoss2d.cu:106: nll_loss2d_forward_kernel", LABEL[1])


def timeout(rank):
    return f"[E NCCL.cpp:607] [Rank {rank}] Watchdog caught collective operation timeout: (OpType=ALLREDUCE)\n"


@pytest.mark.parametrize(
    ("name", "family", "cause", "verdict"),
    [
        ("added-tokens", "index-select", "vocab-size", "victim"),
        ("detector-labels", "advanced-index", "label-range", None),
        ("unseen-category", "embedding-bag", "unseen-category", None),
        ("bipartite-graph", "scatter-gather", "graph-size", "culprit"),
        ("stride-mismatch", "shape-mismatch", "size-mismatch", "culprit"),
        ("dropout-after-embedding", "index-select", "vocab-size", "victim"),
    ],
)
def test_samples(name, family, cause, verdict):
    diagnosis = explain(SAMPLES / f"{name}.log")
    assert (diagnosis.findings[0].family, diagnosis.findings[0].causes[0].id) == (family, cause)
    assert (diagnosis.traceback and diagnosis.traceback.verdict) == verdict


def test_text_bytes_paths_and_streams_agree(tmp_path):
    text = flood() + traceback()
    (path := tmp_path / "job.log").write_text(text)
    sources = [text, text.encode(), path, str(path), io.StringIO(text), io.BytesIO(text.encode())]
    assert [essence(explain(source)) for source in sources] == [essence(explain(text))] * len(sources)
    assert explain(text).assert_lines == 8
    for missing in (tmp_path / "none", "jbo.log", "no-logs/"):
        with pytest.raises(InputError, match="no such file"):
            explain(missing)


@pytest.mark.parametrize(
    ("text", "cause", "quoted"),
    [
        ("cfg: " + "a=1, " * 40 + "num_classes=1, b=2\n" + flood(INDEX), "label-range", "num_classes=1"),
        (flood(LOOKUP) + traceback("p = self.position_embeddings(ids)"), "sequence-length", "position_embeddings"),
        (flood(INDEX) + traceback("mask[b, gj, gi] = 1"), "coordinate-range", "gj, gi"),
        (flood(COMPILED), "sequence-length", "< 4096"),
        (line((COMPILED[0], "index out of bounds: 0 <= tmp0 < 50257")), "vocab-size", "< 50257"),
        ("step 812 loss 0.31\n" + flood(BCE), "nan-values", "step 812"),
        ("  0%|  | 0/500 [00:00<?, ?it/s]\n" + flood(BCE), "value-range", "0/500"),
        ("{'loss': nan}\n" + traceback(), "nan-values", "nan"),
        (flood(LABEL) + "On the CPU:\nIndexError: Target 255 is out of bounds.\n", "ignore-index", "255"),
        ("scores: min = nan\n" + flood(INDEX), "nan-values", "nan"),
        ("  3/99  2.1G   nan   nan   nan\n" + flood(INDEX), "nan-values", "nan"),
        ("2417it [01:02, 38.5it/s]\n" + flood(LOOKUP), "sequence-length", "2417it"),
        (traceback("out = model.generate(ids, max_length=3000)"), "sequence-length", "3000"),
        (traceback("return torch.embedding(weight, input)", file="/torch/nn/functional.py"), "vocab-size", "embedding"),
        (traceback("kept = deltas[positive]", file="/site-packages/mmdet/bbox_head.py"), "label-range", "bbox_head"),
        ("pad_token_id: -1\n" + flood(LOOKUP), "negative-index", "-1"),
        ("It works on a single GPU.\n" + flood(INDEX), "multi-gpu-transfer", "single GPU"),
    ],
)
def test_a_clue_puts_its_cause_first_and_is_quoted_with_its_line(text, cause, quoted):
    likeliest = explain(text).findings[0].causes[0]
    evidence = likeliest.evidence[0]
    assert likeliest.id == cause
    assert quoted in evidence.text
    assert evidence.line <= text[: text.index(quoted)].count("\n") + 1


def test_one_weak_clue_does_not_put_a_rare_cause_first():
    causes = explain("device_map='auto'\n" + flood(LOOKUP)).findings[0].causes
    assert [cause.id for cause in causes[:2]] == ["vocab-size", "multi-gpu-transfer"]


@pytest.mark.parametrize(("index", "blamed"), [("torch.LongTensor(8)", True), ("torch.LongTensor(8).zero_()", False)])
def test_an_index_that_was_only_allocated_is_a_clue(index, blamed):
    causes = explain(flood(LOOKUP) + traceback(f"y = table({index}.cuda())")).findings[0].causes
    assert ("unwritten-index" in [cause.id for cause in causes]) == blamed


def test_the_folders_above_the_code_are_no_clue():
    text = flood(LOOKUP) + traceback(file="/envs/rope/lib/python3.11/site-packages/lib/model.py")
    assert not any(cause.evidence for cause in explain(text).findings[0].causes)


@pytest.mark.parametrize(
    ("text", "fact"),
    [
        (
            "".join(line(LABEL, 0, t) for t in (20, 0, 8, 11)),
            "Bad labels in at least 4 rows: 0, 8, 11 and 20 (mod 32).",
        ),
        (line(LABEL, 0, 1) + line(LABEL, 0, 33), "Bad labels in at least 2 rows: 1 (mod 32)."),
        (line(MASK, 5, 9) + line(MASK, 5, 10), "At least 2 bad labels, in sample 5 of the batch"),
        (line(VECTORIZED, 42, 0) + line(VECTORIZED, 42, 1), "At least 1 bad id, at flat position 42 "),
        (prefixed(line(LABEL, 0, 1), "[rank0]: ") + prefixed(line(LABEL, 0, 2), "[rank1]: "), "at least 1 row: 1 "),
        (line(LABEL) * 2, "several launches or processes"),
        (line(COMPILED), "The indexed dimension has size 4096."),
    ],
)
def test_what_the_line_proves(text, fact):
    assert fact in explain(text).findings[0].facts[0]


def test_coordinates_of_a_general_indexing_kernel_prove_no_position():
    assert explain(flood(LOOKUP) + flood(INDEX)).findings[0].facts == ()


@pytest.mark.parametrize(
    ("text", "release"),
    [
        (line(VECTORIZED), (None, "2.8", "2.12")),
        (line(LOOKUP), (None, "2.4", "2.5")),
        (line((LOOKUP[0].replace("1308", "7"), LOOKUP[1])), (None, "1.6", "2.7")),
        ("PyTorch version: 2.5.1+cu121\n" + line(LOOKUP), ("2.5.1", "2.4", "2.5")),
        ("I use torch==1.4.0\n" + line(VECTORIZED), (None, "2.8", "2.12")),
        ("torchvision==0.20.1, pytorch-lightning 2.4.0\n" + line(LOOKUP), (None, "2.4", "2.5")),
    ],
)
def test_the_release_range(text, release):
    torch = explain(text).torch
    assert (torch.stated, torch.oldest, torch.newest) == release


@pytest.mark.parametrize(
    ("text", "family", "symptoms"),
    [
        (f"RuntimeError: CUDA error: out of memory\n{DSA}\n", "out-of-memory", ()),
        ("RuntimeError: CUDA error: an illegal memory access was encountered\n", "illegal-address", ()),
        (timeout(0), "collective-timeout", ()),
        ("IndexError: index out of range in self\n", "host-index-error", ()),
        ("RuntimeError: shape '[2, 3]' is invalid for input of size 7\n", "shape-mismatch", ()),
        ("RuntimeError: CUDA error: unspecified launch failure\n", "illegal-address", ()),
        ("size mismatch for head.weight: copying a param with shape [80] from checkpoint\n", None, ()),
        (
            "RuntimeError: Error(s) in loading state_dict for Net:\n\tsize mismatch for w: copying a\n",
            "shape-mismatch",
            (),
        ),
        ("caught CUDA out of memory. Tried to allocate 2.00 GiB; retrying\n", None, ()),
        ("CUDA out of memory.\n" + traceback("f()", "KeyError: 'x'"), None, ()),
        ("RuntimeError: Creating MTGP constants failed.\n", "unknown-assert", ("mtgp",)),
        (f"{CUBLAS}\n{DSA}\n", None, ("cublas",)),
        ("E0000 cuda_dnn.cc:8579] Unable to register cuDNN factory\nChildFailedError:\n", None, ()),
        ("CUDA out of memory. Tried to allocate 2.00 GiB\nretrying\n" + flood(), "index-select", ()),
    ],
)
def test_failures_that_people_mistake_for_asserts(text, family, symptoms):
    diagnosis = explain(text)
    assert (diagnosis.findings[0].family if diagnosis.findings else None, diagnosis.symptoms) == (family, symptoms)


@pytest.mark.parametrize(
    ("context", "place"),
    [
        ("", "2>&1"),
        ("Cell In[3], line 1\n", "behind the notebook"),
        ("torch.distributed.elastic.multiprocessing.errors.ChildFailedError:\n", "rank that failed"),
        ("HSA_STATUS_ERROR_EXCEPTION: code: 0x1016\n", "ROCm"),
    ],
)
def test_a_missing_kernel_line_is_located(context, place):
    assert place in explain(f"{context}{ASSERTED}\n").findings[0].advice


def test_without_a_kernel_line_the_last_op_orders_the_causes():
    causes = explain(traceback("return torch.embedding(weight, input)")).findings[0].causes
    assert [cause.id for cause in causes[:2]] == ["vocab-size", "sequence-length"]


def fingerprint(text):
    return explain(text).findings[0].fingerprint


def test_one_fault_has_one_fingerprint():
    old = ("/opt/THC/THCTensorIndex.cu:307: indexSelectSmallIndex", LOOKUP[1])
    logs = [flood(LOOKUP), line(old), line(VECTORIZED), prefixed(flood(LOOKUP, 3), "[rank5]: ")]
    logs += [flood(LOOKUP) + traceback(), flood(LOOKUP) + traceback("F.linear(x, w)", CUBLAS, "/other/net.py")]
    assert len(set(map(fingerprint, logs))) == 1


def test_different_faults_have_different_fingerprints():
    def certain(file):
        return flood(INDEX) + traceback("y = x[ids]", f"{ASSERTED}\n{DSA}", file)

    logs = [flood(LOOKUP), flood(INDEX), flood(LABEL), flood(MASK), certain("/a/rope.py"), certain("/a/match.py")]
    logs += [line((COMPILED[0], f"index out of bounds: 0 <= tmp0 < {size}")) for size in (512, 32000)]
    logs += [line(("k.cu:1: f", condition)) for condition in ("a < b", "a < c")]
    assert len(set(map(fingerprint, logs))) == len(logs)
    assert fingerprint(certain("/a/rope.py")) == fingerprint(certain("C:\\b\\rope.py"))


def test_stored_fingerprints_stay_valid():
    assert [fingerprint(line(kernel)) for kernel in (LOOKUP, INDEX, BCE)] == [
        "ad29a1af58c138",
        "adbec7459d3db0",
        "adc495d4e9a5ab",
    ]


def test_a_torchrun_folder_names_the_rank_that_failed_and_folds_the_rest(tmp_path):
    for rank in range(4):
        (folder := tmp_path / "attempt_0" / str(rank)).mkdir(parents=True)
        (folder / "stderr.log").write_text(flood(LABEL) + traceback() if rank == 2 else timeout(rank))
    (tmp_path / "slurm-77.out").write_text("num_classes=3\nsrun: error: n1: task 2: Exited with exit code 1\n")
    (tmp_path / "train.py").write_text('log("CUDA out of memory")\n')
    diagnosis = explain(tmp_path)
    (finding,) = diagnosis.findings
    assert (finding.rank, finding.log.endswith("2/stderr.log"), diagnosis.logs) == (2, True, 5)
    assert [fallout.ranks for fallout in diagnosis.fallout] == [(0, 1, 3), ()]
    assert finding.causes[0].evidence[0].log.endswith("slurm-77.out")


def test_timestamps_decide_which_file_failed_first(tmp_path):
    (tmp_path / "rank0.log").write_text("2026-01-02 03:04:09 step\n" + flood(BCE))
    (tmp_path / "rank1.log").write_text("2026-01-02 03:04:05 step\n" + flood(LABEL))
    assert [(f.rank, f.family) for f in explain(tmp_path).findings] == [(1, "class-target"), (0, "bce-range")]


def test_an_exception_in_the_rank_that_did_not_time_out_comes_first(tmp_path):
    for rank in range(3):
        crash = traceback("rows = open(shard)", "FileNotFoundError: shard-7")
        (tmp_path / f"rank{rank}.log").write_text(crash if rank == 1 else timeout(rank))
    diagnosis = explain(tmp_path)
    (finding,) = diagnosis.findings
    assert (finding.rank, finding.message, diagnosis.fallout[0].ranks) == (1, "FileNotFoundError: shard-7", (0, 2))
    assert diagnosis.traceback.user_frame.source == "rows = open(shard)"


@pytest.mark.parametrize(("size", "stride"), [(27, True), (64, False)])
def test_the_stride_is_blamed_only_for_sizes_that_nearly_agree(size, stride):
    error = f"RuntimeError: Sizes of tensors must match except in dimension 1. Got {size} and 28 in dimension 2\n"
    (finding,) = explain(error).findings
    assert (finding.facts, "stride" in finding.causes[0].title) == ((f"The sizes are {size} against 28.",), stride)


@pytest.mark.parametrize(
    ("name", "rank"), [("lora_rank16.log", None), ("low-rank-4.log", None), ("lora.rank8_rank2", 2)]
)
def test_an_adapters_rank_in_a_name_is_no_process(tmp_path, name, rank):
    (tmp_path / name).write_text(flood(LABEL))
    assert explain(tmp_path / name).findings[0].rank == rank


@pytest.mark.parametrize(("name", "verdict"), [("rank3.out", "culprit"), ("train.log", "culprit"), ("rank0.out", None)])
def test_the_traceback_may_be_in_another_file_of_the_same_rank(tmp_path, name, verdict):
    (tmp_path / "rank3.err").write_text(flood(INDEX))
    (tmp_path / name).write_text(traceback("y = x[ids]"))
    judged = explain(tmp_path).traceback
    assert (judged and judged.verdict) == verdict


@pytest.mark.parametrize(
    ("error", "pattern"),
    [
        ("RuntimeError: CUDA error: device-side assert", "unknown-assert"),
        ("Why 'device-side assert triggered' in the second epoch?", "unknown-assert"),
        ("Queue aborting with error : HSA_STATUS_ERROR_MEMORY_APERTURE_VIOLATION: code: 0x29", "illegal-address"),
        ("RuntimeError: Assertion `x >= 0. && x <= 1.' failed. input value should be between 0~1", "host-bce"),
        ("ProcessGroupNCCL's watchdog got stuck for 480 seconds without making progress", "collective-timeout"),
        ("RuntimeError: running_mean should contain 16 elements not 8", "shape-mismatch"),
        ("RuntimeError: input.size(-1) must be equal to input_size. Expected 4, got 9", "shape-mismatch"),
        ("Sizes of tensors must match except in dimension 1. Expected size 4 but got size 2", "shape-mismatch"),
    ],
)
def test_other_wordings_of_known_errors(error, pattern):
    assert explain(error + "\n").findings[0].pattern == pattern


def test_a_rocm_log_gets_rocm_commands():
    text = "grid.hip:8: fill: Device-side assertion `cell < cells' failed.\nHSA_STATUS_ERROR_EXCEPTION code: 0x1016\n"
    assert explain(text).next_step.command.startswith("AMD_SERIALIZE_KERNEL=3")


def causes(text):
    return [cause.id for cause in explain(text).findings[0].causes]


def test_labels_are_not_blamed_during_generation():
    served = causes(
        flood(INDEX) + traceback("ids = ids.tolist()", file="/venv/site-packages/vllm/v1/worker/gpu/sample/runner.py")
    )
    assert served[:3] == ["sequence-length", "vocab-size", "size-mismatch"]


def test_generation_alone_does_not_point_to_nan():
    assert causes(traceback("out = model.generate(ids.cuda())"))[0] == "sequence-length"


def test_computed_indices_suggest_a_tensor_of_another_size():
    assert "size-mismatch" in causes(flood(INDEX) + traceback("rows = points[keep_idx]"))[:2]


def test_a_windows_line_gets_the_note_of_its_file():
    finding = explain(line((r"C:\w\cuda\NLLLoss2d.cu:106", LABEL[1]))).findings[0]
    assert finding.causes[0].note.startswith("Segmentation")


@pytest.mark.parametrize(("gap", "first"), [(0, "sequence-length"), (30, "vocab-size")])
def test_a_progress_bar_counts_if_it_closes_right_after_the_error(gap, first):
    assert causes(flood(LOOKUP) + traceback() + "text\n" * gap + " 9%| 450/5000 [01:02<09:10, 7.2it/s]\n")[0] == first


@pytest.mark.parametrize(("text", "is_offered"), [(f"{CUBLAS}\n", True), ("epoch 1: loss 0.3\n", False)])
def test_an_error_that_often_follows_an_assert_is_offered_a_replay(text, is_offered):
    assert ("assertdoc replay --" in str(diagnosis_document(explain(text), False))) == is_offered
