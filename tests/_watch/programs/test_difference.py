"""Ledgers of made-up launches, and the coordinator's rounds on a made-up clock."""

import collections
from dataclasses import replace

from hypothesis import given
from hypothesis import strategies as st
from made_up_job import ERROR, MadeUpJob, through_the_wire

from tpucluster._watch import timing
from tpucluster._watch.programs import messages
from tpucluster._watch.programs.difference import Kind, difference
from tpucluster._watch.programs.ledger import digest_of
from tpucluster._watch.programs.messages import Ledger, Program

LAUNCHES = st.lists(st.sampled_from("abcd"), max_size=30)
HALT = replace(ERROR, is_halt=True)


def ledger(launches, remembered=messages.MOST_LAUNCHES, programs=messages.MOST_PROGRAMS):
    counts = collections.Counter(launches)
    latest = [list(counts).index(name) for name in launches][-remembered:]
    known = tuple(Program(name, "") for name in counts)
    return Ledger(known[-programs:], tuple(counts.items()), tuple(latest), len(known) > programs)


@given(LAUNCHES, LAUNCHES, st.integers(1, 40), st.integers(1, 5))
def test_a_host_that_has_only_launched_less_is_behind_and_no_more(start, more, launches, programs):
    found = difference(ledger(start, launches, programs), ledger(start + more, launches, programs))
    assert found is None or (more and found.kind is Kind.BEHIND)


@given(LAUNCHES, LAUNCHES, LAUNCHES)
def test_hosts_that_have_parted_always_differ(start, one, other):
    found = difference(ledger([*start, "a", *one]), ledger([*start, "b", *other]))
    assert found.kind not in (Kind.BEHIND, Kind.AHEAD)


def test_the_largest_ledger_fits_a_message():
    name = "n" * messages.LONGEST_NAME
    program = Program(name, "8" * 8, "s" * messages.LONGEST_SHAPES, "8" * 8, False, False)
    largest = Ledger(
        (program,) * messages.MOST_PROGRAMS,
        ((name, 10**12),) * messages.MOST_NAMES,
        (99,) * messages.MOST_LAUNCHES,
    )
    assert through_the_wire(largest) == largest


def test_after_a_halt_only_one_of_each_group_sends_its_ledger():
    job = MadeUpJob(200, exit_after=0)
    job.fail(7, ending=HALT)
    job.wait(timing.HALTS + 0.1)
    assert not job.is_ended(3)
    ledgers = {rank: ledger("aac" if rank == 9 else "aaac") for rank in job.hosts}
    for rank, own in ledgers.items():
        job.tell(rank, digest_of(own, 1))
    job.wait(0.1)
    assert job.sent["SendLedger"] == 2
    for rank in (0, 9):
        job.tell(rank, ledgers[rank])
    job.wait(0.1)
    assert any("launched a 2 times, where the other 199 launched a 3" in s for s in job.lines(3))
    assert job.is_ended(3)


def test_a_halt_holds_nobody_for_long_when_process_0_is_frozen():
    job = MadeUpJob(3, exit_after=0)
    job.frozen.add(0)
    job.fail(1, ending=HALT)
    job.wait(timing.PROGRAMS - 0.1)
    assert not job.is_ended(1)
    job.wait(0.2)
    assert job.is_ended(1)


def test_a_round_that_began_before_a_halt_does_not_answer_it():
    job = MadeUpJob(2)
    job.tell(0, messages.ComparePrograms())
    job.wait(0.1)
    job.fail(1, ending=HALT)
    for rank in (0, 1):
        job.tell(rank, digest_of(ledger("a"), 1))
    job.wait(timing.HALTS + 0.1)
    assert (job.hosts[1].halt.is_waiting, job.sent["SendLedgerDigest"]) == (True, 4)


def test_a_pod_that_asks_for_status_at_once_costs_one_round():
    job = MadeUpJob(200)
    job.tell(0, messages.ComparePrograms())
    job.wait(0.01)
    for rank in job.hosts:
        job.tell(rank, digest_of(ledger("a"), 1))
    job.wait(0.01)
    for rank in range(1, 200):
        job.tell(rank, messages.ComparePrograms())
    job.wait(timing.reuse(200))
    assert (job.sent["SendLedgerDigest"], job.sent["ProgramsCompared"]) == (200, 200)
    job.tell(0, messages.ComparePrograms())
    job.wait(0.01)
    assert job.sent["SendLedgerDigest"] == 400
