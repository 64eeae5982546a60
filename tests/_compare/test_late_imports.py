"""Hosts that import a file at different times, on a made-up clock."""

import pytest
from made_up_job import MadeUpJob

from tpucluster._compare.inventory import Contents
from tpucluster._compare.messages import Compared, Digests, Item, SendDigests, SendItems, Subject
from tpucluster._failure.failure import Failure, Kind
from tpucluster._watch.coordinator.machine import CoordinatorWatch
from tpucluster._watch.messages import Bye

BEFORE = Contents(Digests("", "", ""), [])


class ImportingJob(MadeUpJob):
    """Its processes answer the comparison's questions, apart from those that are ``busy``."""

    def __init__(self, count):
        super().__init__(count, digests=BEFORE.digests)
        self.contents = dict.fromkeys(range(count), BEFORE)
        self.busy = set()

    def imports(self, content, *ranks, is_noticed=True):
        for rank in ranks:
            item = Item(Subject.FILE, "a.py", (content,))
            self.contents[rank] = Contents(Digests(content, "", ""), [item])
            if is_noticed:
                self.tell(rank, self.contents[rank].digests)

    def warnings(self):
        """The line of each that names hosts, as process 0 has logged them."""
        return [line.splitlines()[1].strip() for line in self.lines(0) if "silently" in line]

    def _run(self, rank, watch):
        if rank in self.busy:
            return
        for message in self._inboxes[rank]:
            if isinstance(message, SendDigests):
                self.tell(rank, self.contents[rank].digests)
            elif isinstance(message, SendItems):
                self.tell(rank, *self.contents[rank].in_parts())
        super()._run(rank, watch)


def two_of_three_differ():
    job = ImportingJob(3)
    job.imports("new", 0)
    job.imports("old", 2)
    job.wait(2)
    return job


def test_a_file_that_all_have_imported_is_named_at_once():
    job = ImportingJob(3)
    job.imports("new", 0, 1)
    job.imports("old", 2)
    job.wait(1.5)
    (warning,) = job.warnings()
    assert warning.endswith("differs from the other 2 in a.py.")


def test_the_warning_waits_for_a_host_that_is_about_to_import_the_file():
    job = two_of_three_differ()
    job.imports("new", 1, is_noticed=False)
    job.wait(60)
    (warning,) = job.warnings()
    assert warning.startswith("process 2 ")
    assert warning.endswith("differs from the other 2 in a.py.")


def test_a_host_that_never_imports_it_holds_the_warning_up_for_seconds_only():
    job = two_of_three_differ()
    job.wait(4)
    (warning,) = job.warnings()
    assert warning.startswith("2 groups differ in a.py")
    job.wait(10)
    asked = job.sent[SendDigests.__name__]
    job.wait(600)
    assert (job.warnings(), job.sent[SendDigests.__name__]) == ([warning], asked)


def test_a_few_early_hosts_are_no_majority_and_the_odd_ones_are_named_later():
    job = ImportingJob(8)
    job.imports("new", 0)
    job.imports("old", 1, 2)
    job.wait(60)
    job.imports("new", 3, 4, 5, 6, 7)
    job.wait(60)
    early, late = job.warnings()
    assert early.startswith("2 groups differ in a.py")
    assert late.endswith("differ from the other 6 in a.py.")
    assert job.hosts[0].failures.compared.ranks == (1, 2)


def test_a_failure_ends_the_wait_so_that_its_message_has_the_difference():
    job = two_of_three_differ()
    job.fail(0, ending=Failure(Kind.RAISED, None, "ValueError", says_programs_differ=True))
    job.wait(0.5)
    warning, failure = job.lines(1)
    assert "2 groups differ in a.py" in warning
    assert "2 groups differ in a.py" in failure


@pytest.mark.parametrize("known", [Compared(), None], ids=["initialize", "without"])
def test_a_difference_is_still_told_if_the_odd_host_leaves_during_the_wait(known):
    job = ImportingJob(3)
    job.coordinator = CoordinatorWatch(job.members, job.limits, job.now, known)
    job.imports("new", 0)
    job.imports("old", 2)
    job.wait(2)
    job.tell(2, Bye())
    job.wait(0)
    job.kill(2)
    job.wait(60)
    (warning,) = job.warnings()
    assert warning.startswith("2 groups differ in a.py")


def test_items_that_come_late_are_still_compared():
    job = ImportingJob(3)
    job.imports("new", 0, 1)
    job.imports("old", 2)
    job.wait(0)
    job.busy.add(2)
    job.wait(10)
    assert job.warnings() == []
    job.busy.clear()
    job.wait(2)
    (warning,) = job.warnings()
    assert warning.endswith("differs from the other 2 in a.py.")
