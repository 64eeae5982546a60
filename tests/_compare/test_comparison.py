"""The rules of the comparison, without processes."""

import importlib.util
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from made_up_job import MadeUpJob

from tpucluster import ConfigurationError
from tpucluster._base.deadline import Deadline
from tpucluster._base.settings import Settings
from tpucluster._compare import wording
from tpucluster._compare.arguments import named_values
from tpucluster._compare.code import ImportedCode
from tpucluster._compare.comparison import MOST_SPEAKERS, Comparison
from tpucluster._compare.files import FileReader
from tpucluster._compare.fingerprint import HostIdentity, agree
from tpucluster._compare.inventory import Contents, Inventory
from tpucluster._compare.messages import Digests, Item, Items, SendDigests, SendItems, Subject
from tpucluster._net import wire


def compare(contents):
    comparison = Comparison({rank: contents.digests for rank, contents in enumerate(contents)})
    for rank in list(comparison.awaited):
        for part in contents[rank].in_parts():
            comparison.take(rank, part)
    return wording.result_of(comparison, lambda ranks: "+".join(map(str, ranks)))


def with_value(rank, value):
    own = HostIdentity({"rank": rank}, {})
    item = Item(Subject.ARGUMENT, "--x", own.fingerprint(value))
    return Contents(Digests("", value, own.masked(value)), [item])


def with_file(content):
    return Contents(Digests(content, "", ""), [Item(Subject.FILE, "a.py", (content,))])


@pytest.mark.parametrize(
    ("line", "values"),
    [
        (
            "--lr 0.1 --lr=0.2 --fast --n -1",
            {"--lr": ["0.1", "0.2"], "--fast": [""], "--n": ["-1"]},
        ),
        (
            "a.yml +db.host=x -v -n 4",
            {"arg1": ["a.yml"], "+db.host": ["x"], "-v": [""], "-n": ["4"]},
        ),
        ("--token key=secret --pin -secret", {"--token": ["key=secret"], "--pin": ["-secret"]}),
        ("c2VjcmV0== -psecret", {"arg1": ["c2VjcmV0=="], "-p": ["secret"]}),
        ("https://a/?key=secret", {"arg1": ["https://a/?key=secret"]}),
    ],
)
def test_what_may_be_a_value_is_never_a_name(line, values):
    assert named_values(line.split()) == values


@settings(derandomize=True, max_examples=200)
@given(
    st.lists(st.sampled_from(["{}", "{:03}", "0", "1", "2", "1.0", "x"]), max_size=3),
    st.integers(2, 40),
)
def test_a_value_that_follows_the_rank_is_no_difference(parts, size):
    template = "/".join(parts)
    contents = [with_value(rank, template.format(*[rank] * 3)) for rank in range(size)]
    assert compare(contents).lines == ()


def test_a_value_may_follow_the_worker_and_the_slice():
    def fingerprint(part, worker):
        numbers = {"rank": 2 * part + worker, "worker": worker, "slice": part}
        return HostIdentity(numbers, {}).fingerprint(f"run-1/slice-{part}/worker-{worker}")

    assert set.intersection(*(set(fingerprint(p, w)) for p in (0, 1) for w in (0, 1)))
    assert not agree(*(HostIdentity({"rank": n}, {}).fingerprint(f"v{n}.5") for n in (0, 1)))


@pytest.mark.parametrize(
    ("values", "line"),
    [
        ("0 1 1", "0 differs from the other 2 in the value of --x."),
        ("1 1 2", "2 differs from the other 2 in the value of --x."),
        ("a b a c a", "1+3 differ from the other 3 in the value of --x."),
        ("a a b b", "2 groups differ in the value of --x: 0+1; 2+3."),
    ],
)
def test_only_a_majority_blames_the_rest(values, line):
    assert compare([with_value(*each) for each in enumerate(values.split())]).lines == (line,)


def test_one_stale_host_is_found_in_a_large_pod_whose_values_follow_the_rank():
    contents = [with_value(rank, f"run-7/{rank}") for rank in range(500)]
    contents[300] = with_value(300, "run-8/300")
    assert compare(contents).ranks == (300,)


def test_if_every_host_differs_few_are_asked_and_nobody_is_blamed():
    contents = [with_file(str(rank)) for rank in range(500)]
    asked = Comparison({rank: contents.digests for rank, contents in enumerate(contents)}).awaited
    result = compare(contents)
    assert (len(asked), result.ranks) == (MOST_SPEAKERS, ())
    assert result.lines[-1] == "Not compared in detail: 484 more hosts."


def test_equal_digests_need_no_details():
    assert Comparison(dict.fromkeys(range(9), Digests("a", "b", "c"))).awaited == set()


def test_no_value_is_sent_and_every_part_fits_a_line(monkeypatch):
    flags = [f"--flag-{n}={'0/' * 50}hunter" for n in range(900)]
    monkeypatch.setattr(sys, "argv", ["train.py", *flags, "\udcff"])
    monkeypatch.setitem(sys.modules, "__main__", None)
    contents = Inventory(Settings({"JAX_KEY": "hunter"}), HostIdentity({"rank": 0}, {})).contents
    lines = list(map(wire.encode, contents.in_parts()))
    assert b"--flag-1" in b"".join(lines)
    assert b"hunter" not in b"".join(lines)
    assert max(map(len, lines)) <= wire.MAX_PEER_LINE


def test_a_lazy_module_is_not_woken(tmp_path, monkeypatch):
    (tmp_path / "sleeper.py").write_text("raise AssertionError")
    spec = importlib.util.spec_from_file_location("sleeper", tmp_path / "sleeper.py")
    module = importlib.util.module_from_spec(spec)
    importlib.util.LazyLoader(spec.loader).exec_module(module)
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "sleeper", module)
        code = ImportedCode(FileReader())
        code.take_in_new_modules(Deadline(60))
    assert (Subject.FILE, "sleeper.py") in code.items
    assert code.items[Subject.VERSION, "Python"].digests[0] in sys.version


def test_a_host_that_does_not_answer_holds_nothing_up():
    job = MadeUpJob(4, digests=Digests("a", "", ""))
    job.wait(1)
    job.tell(2, Digests("b", "", ""))
    job.wait(3)
    assert (job.sent[SendDigests.__name__], job.sent[SendItems.__name__]) == (4, 2)
    for rank, content in ((0, "a"), (2, "b")):
        job.tell(rank, Items(tuple(with_file(content).items), is_last=True))
    job.wait(60)
    assert [line.count("differs from the other 3 in a.py") for line in job.lines(1)] == [1]
    assert job.hosts[1].lines.unlogged[0].fields["kind"] == "hosts-differ"


@pytest.mark.parametrize(("text", "mode"), [(" Strict ", "strict"), ("0", "off"), ("", "warn")])
def test_the_mode_as_people_type_it(text, mode):
    assert Settings({"TPUCLUSTER_COMPARE": text}).compare == mode


def test_a_bad_mode_is_named():
    with pytest.raises(ConfigurationError, match=r"(?s)TPUCLUSTER_COMPARE is 'error'.*warn"):
        _ = Settings({"TPUCLUSTER_COMPARE": "error"}).compare
