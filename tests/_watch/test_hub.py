"""The hub and the witnesses together, with a made-up clock and no sockets."""

from problems import plan_for

from tpucluster._rollcall.messages import Hello
from tpucluster._watch import messages, timing, wording
from tpucluster._watch.hub import Hub
from tpucluster._watch.messages import Failure, Here, Row, Where
from tpucluster._watch.witness import Witness


class Job:
    """Links are ranks."""

    def __init__(self, count, exit_after=None, not_watching=()):
        names = plan_for(0, count).names
        hellos = {
            rank: Hello(
                rank, count, "t", pid=100 + rank, listed=f"vm{rank}", watch=rank not in not_watching
            )
            for rank in range(count)
        }
        self.now, self.frozen = 1, set()
        self.hosts = {
            rank: Witness(names, count, exit_after) for rank in hellos if hellos[rank].watch
        }
        self.hub = Hub(names, hellos, {rank: rank for rank in self.hosts}, self.now)
        self.rows = []
        for witness in self.hosts.values():
            witness.released(100)

    def fail(self, rank, kind=messages.RAISED):
        self.hosts[rank].failed(
            Failure(kind, rank, error="ValueError", location="a.py:1"), self.now
        )

    def kill(self, rank):
        del self.hosts[rank]
        self.hub.closed(rank, self.now)

    def wait(self, seconds):
        for _ in range(3):
            for rank, witness in self.hosts.items():
                witness.advance(self.now)
                while witness.outbox:
                    self.hub.received(rank, witness.outbox.pop(0), self.now)
            self.hub.advance(self.now)
            outbox, self.hub.outbox = self.hub.outbox, []
            for rank, message in outbox:
                if isinstance(message, messages.Rows):
                    self.rows += message.rows
                elif isinstance(message, Where) and rank not in self.frozen:
                    self.hosts[rank].tell(Here(message.number, messages.RUNNING, "a.py:2"))
                else:
                    self.hosts[rank].received(message, self.now)
        if seconds > 0:
            step = min(seconds, 0.5 if seconds < 5 else seconds - 4)
            self.now += step
            self.wait(seconds - step)


def test_a_healthy_job_sets_no_timer_and_ends_in_silence():
    job = Job(3, exit_after=0, not_watching=[2])
    job.wait(1000)
    assert job.hub.next_due is None
    for witness in job.hosts.values():
        witness.tell(messages.Finished())
    job.wait(1)
    job.kill(1)
    job.wait(100)
    assert (job.hosts[0].lines, job.hosts[0].ends_at) == ([], None)


def test_a_thousand_failures_are_a_few_lines():
    job = Job(1001)
    job.fail(7)
    job.wait(0.5)
    for rank in range(10, 1001):
        job.kill(rank)
    job.wait(3)
    first, *consequences, count = job.hosts[0].lines
    assert first == f"process 7 (vm7) raised ValueError, at a.py:1. {wording.FIRST}"
    assert [line.endswith(wording.CONSEQUENCE) for line in consequences] == [True] * 3
    assert count.startswith("991 processes")


def test_a_close_that_is_overtaken_by_its_consequence_still_comes_first():
    job = Job(3)
    job.fail(2)
    job.wait(timing.SETTLE / 2)
    job.kill(1)
    job.wait(timing.SETTLE)
    assert {witness.first.rank for witness in job.hosts.values()} == {1}


def test_an_earlier_finish_is_mentioned():
    job = Job(3)
    job.hosts[2].tell(messages.Finished())
    job.wait(1)
    job.fail(1)
    job.wait(60)
    assert "By then process 2 had finished." in job.hosts[0].lines[0]
    assert len(job.hosts[0].lines) == 1


def test_only_an_exception_ends_the_job():
    job = Job(4, exit_after=10)
    job.kill(3)
    job.fail(2, messages.BACKEND)
    job.wait(100)
    assert job.hosts[0].ends_at is None
    job.fail(2)
    job.wait(1)
    assert {int(witness.ends_at) for witness in job.hosts.values()} == {111}


def test_without_process_0s_word_a_failure_is_not_called_the_first():
    witness = Job(2).hosts[1]
    witness.failed(Failure(messages.RAISED, 1, error="ValueError"), 1)
    witness.advance(1 + timing.ECHO)
    assert witness.lines == ["process 1 raised ValueError."]


def test_only_a_close_without_a_goodbye_is_lost_contact():
    job = Job(3)
    job.hosts[1].received(messages.Bye(), 1)
    for rank in (1, 2):
        job.hosts[rank].closed()
    assert job.hosts[1].lines == []
    assert job.hosts[2].lines[0].startswith("lost contact with process 0 (127.0.0.1, pid 100)")


def test_a_survey_tells_the_frozen_from_the_unwatched():
    job = Job(250, not_watching=[2])
    job.frozen.add(1)
    job.hosts[5].tell(messages.Survey())
    job.wait(2)
    assert [row.rank for row in job.rows] == list(range(250))
    assert wording.describe_rows(job.rows) == (
        "248 processes at a.py:2; process 1 (vm1) not answering; process 2 (vm2) not watched"
    )


def test_a_thousand_places_stay_one_short_line():
    rows = [
        Row(rank, f"worker {rank}", messages.RUNNING, location=f"a.py:{rank}")
        for rank in range(1000)
    ]
    assert wording.describe_rows(rows).endswith("; 991 processes elsewhere")


def test_a_process_that_has_left_is_not_said_to_be_waiting():
    job = Job(3)
    job.hosts[1].tell(messages.Bye())
    job.hosts[2].outbox += [messages.Finished(), messages.Bye()]
    job.wait(100)
    assert job.hosts[0].lines == []


def test_process_0_never_reports_having_lost_itself():
    job = Job(2)
    job.kill(0)
    job.wait(1)
    assert job.hosts[1].lines == []
