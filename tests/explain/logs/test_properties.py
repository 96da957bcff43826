"""Seeded properties of the scanner."""

import contextlib
import random

from hypothesis import given, settings
from hypothesis import strategies as st
from log_builder import CUBLAS, KERNELS, LOOKUP, essence, flood, line, prefixed, traceback

from assertdoc import InputError, explain
from assertdoc.database.loading import load
from assertdoc.database.matching import vocabulary
from assertdoc.explain.diagnosis.diagnose import diagnose
from assertdoc.explain.logs.scan import scan
from assertdoc.report import jsondata, markdown, terminal
from assertdoc.report.diagnosis import diagnosis_document

seeded = settings(derandomize=True, deadline=None, max_examples=40, database=None)
NOISE = "epoch 3 of 9, lr 3e-4, 31.4 GiB reserved\n"
FRAGMENTS = [
    *(b"Assertion `", b"` failed.", b"block: [1,0,0], thread: [2,0,0] ", b"Loss.cu:9: ", b'File "', b'", line 3'),
    *(b"Traceback (most recent call last):", b"RuntimeError: ", b"device-side assert triggered", b"\n", b"\r", b"\\n"),
    *(b'{"log":"', b'"}', b"\x1b[", b"&#", b"\xff\xfe", b"\x1f\x8b", b"PK\x03\x04", b"[rank1]: ", b"---> 3 ", b"\0"),
    *("│ ❱ 3 ".encode(), b"<--- HERE", b"> ", b"E   ", b"a.py:3: ", b"9" * 30, b"torch==2.1", b"x[", b", in f"),
]


@st.composite
def crashes(draw):
    """A log and the number of asserts in it."""
    runs = draw(
        st.lists(st.tuples(st.sampled_from(KERNELS), st.integers(1, 150), st.integers(0, 300)), min_size=1, max_size=3)
    )
    text = "".join(NOISE * gap + flood(kernel, count) for kernel, count, gap in runs)
    ending = draw(st.sampled_from(["", traceback(), traceback("y = x[ids]"), traceback("F.linear(x, w)", CUBLAS)]))
    return text + ending, sum(count for _, count, _ in runs)


def pieces(data, seed):
    rng, start = random.Random(seed), 0
    while start < len(data):
        size = rng.choice([1, 7, 300, 9000])
        yield data[start : start + size]
        start += size


@seeded
@given(crashes(), st.integers(8200, 20_000), st.integers(0, 99), st.sampled_from([None, 61, 80, 133]))
def test_the_diagnosis_does_not_depend_on_where_chunks_are_cut(crash, block_size, seed, wrap):
    text, count = crash
    if wrap:
        text = "\n".join(each[i : i + wrap] for each in text.split("\n") for i in range(0, len(each), wrap))
    cut = diagnose(scan("<input>", pieces(text.encode(), seed), vocabulary(load()), block_size=block_size), load())
    assert cut == explain(text)
    assert cut.assert_lines == count


@settings(seeded, max_examples=8)
@given(st.lists(st.tuples(st.integers(0, 30_000), st.integers(1, 12_000)), min_size=2, max_size=4))
def test_no_block_is_lost_where_a_long_log_turns_into_a_flood_and_back(runs):
    text = NOISE * 30_000 + "".join(flood(LOOKUP, count) + NOISE * gap for gap, count in runs) + traceback()
    (digest,) = scan("x", iter([text.encode()]), vocabulary(load()), block_size=10_000)
    assert digest.lines == text.count("\n")
    assert [group.first_line for group in digest.asserts] == [30_001]
    assert diagnose([digest], load()).assert_lines == sum(count for _, count in runs)
    assert digest.tracebacks


@seeded
@given(crashes(), st.integers(8200, 20_000))
def test_a_log_on_one_line_is_never_cut_inside_a_message(crash, block_size):
    text, count = crash
    chunks = iter([text.replace("\n", " ").encode()])
    assert diagnose(scan("x", chunks, vocabulary(load()), block_size=block_size), load()).assert_lines == count


@seeded
@given(
    crashes(),
    st.lists(
        st.sampled_from(
            ["[rank2]: ", "7: ", "> ", "(Worker pid=9) ", "[2026-01-02 03:04:05] [INFO] ", "[1,2]<stderr>:"]
        ),
        max_size=4,
    ),
    st.sampled_from(["\n", "\r\n", "\r\r\n", "\n\n"]),
)
def test_prefixes_and_line_ends_change_nothing(crash, labels, newline):
    text, _ = crash
    assert essence(explain(prefixed(text, "".join(labels)).replace("\n", newline))) == essence(explain(text))


@settings(seeded, max_examples=300)
@given(st.lists(st.sampled_from(FRAGMENTS) | st.binary(max_size=12), max_size=40))
def test_any_bytes_give_a_report_or_a_clear_error(parts):
    with contextlib.suppress(InputError):
        diagnosis = explain(b"".join(parts))
        document = diagnosis_document(diagnosis, verbose=True)
        assert "\x1b" not in terminal.render(document) + markdown.render(document) + jsondata.render(diagnosis)


def test_a_failure_and_a_rare_clue_are_found_in_the_middle_of_a_large_log():
    quiet = NOISE * 60_000
    clue = "Token indices sequence length is longer than the specified maximum for this model (900 > 512).\n"
    diagnosis = explain(quiet + clue + quiet + line(LOOKUP) + quiet + traceback("F.linear(x, w)", CUBLAS) + quiet)
    likeliest = diagnosis.findings[0].causes[0]
    assert (likeliest.id, likeliest.evidence[0].line) == ("sequence-length", 60_001)
    assert (diagnosis.findings[0].first_line, diagnosis.traceback.verdict) == (120_002, "victim")
    assert diagnosis.lines == 240_008
