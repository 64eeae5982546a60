"""Coverage-guided fuzzing of the parsers and the protocols. Takes libFuzzer's flags."""

import contextlib
import logging
import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["tpucluster"]):
    from tpucluster import TpuClusterError
    from tpucluster._base.address import parse_address
    from tpucluster._base.settings import Settings
    from tpucluster._bringup.rollcall import explain
    from tpucluster._bringup.rollcall import messages as m
    from tpucluster._bringup.rollcall.copies import parse_command
    from tpucluster._bringup.rollcall.plan import make_plan
    from tpucluster._bringup.rollcall.roster import Roster
    from tpucluster._compare import messages as c
    from tpucluster._compare import wording
    from tpucluster._compare.arguments import named_values
    from tpucluster._compare.comparison import Comparison
    from tpucluster._compare.fingerprint import MOST_READINGS, HostIdentity
    from tpucluster._detect import parsers
    from tpucluster._detect.libtpu_env import libtpu_variables
    from tpucluster._detect.resolver import Resolver
    from tpucluster._failure.account import Suspect
    from tpucluster._failure.failure import Failure, Kind, Who
    from tpucluster._failure.policy import Policy
    from tpucluster._net import wire
    from tpucluster._supervisor import actions
    from tpucluster._supervisor import messages as s
    from tpucluster._supervisor.deaths import Death
    from tpucluster._supervisor.hub import Hub
    from tpucluster._supervisor.machine import Phase, SupervisorMachine
    from tpucluster._watch import messages as w
    from tpucluster._watch.coordinator.machine import CoordinatorWatch
    from tpucluster._watch.coordinator.members import Members
    from tpucluster._watch.exit import channel
    from tpucluster._watch.process.machine import ProcessWatch
    from tpucluster._watch.timing import Limits

DIGESTS = c.Digests("a", "b", "c")
OWN = m.Hello(0, 4, "own", digests=DIGESTS)
GIVEN = {"coordinator_address": "a:1", "num_processes": 4, "process_id": 0}
PLAN = make_plan(Resolver(Settings({}), GIVEN), 10)
LIMITS = Limits(exit_after=5, stall_warn=2, stall_exit=3, heartbeat=4)
OFFLINE = {"JAX_FORCE_TPU_INIT": "1", "TPU_SKIP_MDS_QUERY": "1", "JAX_COORDINATOR_PORT": "1"}
VARIABLES = [
    "TPU_WORKER_HOSTNAMES",
    "TPU_WORKER_ID",
    "MEGASCALE_NUM_SLICES",
    "MEGASCALE_SLICE_ID",
    "MEGASCALE_COORDINATOR_ADDRESS",
    "TPU_PROCESS_ADDRESSES",
    "TPU_HOST_BOUNDS",
    "JAX_COORDINATOR_ADDRESS",
    "TPUCLUSTER_PROCESS_ID",
    "TPUCLUSTER_METADATA_DEADLINE",
]


def host_list(data):
    try:
        hosts = parsers.parse_host_list(data.decode(errors="surrogateescape"))
    except ValueError:
        return
    assert parsers.parse_host_list(",".join(hosts)) == hosts
    for host in hosts:
        host.encode("idna")  # What getaddrinfo() does first.
        assert host.isascii()
        assert host.isprintable()
        assert parse_address(str(parse_address(host)._replace(port=1))) == (host, 1)


def tpu_env(data):
    with contextlib.suppress(ValueError):
        values = parsers.parse_tpu_env(data.decode(errors="replace"))
        assert values
        assert not any("\n" in value for value in values.values())


def variables(data):
    texts = data.decode(errors="surrogateescape").replace("\0", "").split("|")
    environ = {**OFFLINE, **dict(zip(VARIABLES, texts, strict=False))}
    try:
        resolver = Resolver(Settings(environ))
        cluster, exports = resolver.cluster(), libtpu_variables(resolver)
    except TpuClusterError as error:
        assert str(error).replace("\n", "").isprintable()  # noqa: PT017
        return
    assert 0 <= cluster.process_id < cluster.num_processes
    assert Resolver(Settings({**environ, **exports})).cluster() == cluster


def decoder(data):
    roster, decoders = (
        Roster(OWN, PLAN.names, 0, 10),
        [wire.Decoder(m.TYPES, wire.MAX_PEER_LINE) for _ in range(3)],
    )
    for now, chunk in enumerate(data.split(b"|")):
        try:
            received = decoders[now % 3].feed(chunk)
        except wire.ProtocolError:
            return
        for message in received:
            assert wire.Decoder(m.TYPES, 1 << 20).feed(wire.encode(message)) == [message]
            roster.received(now % 3, message, now)
            roster.advance(now)
            if isinstance(message, m.Ping | m.TimedOut):
                assert len(PLAN.names.list(message.absent)) < 1000
            if isinstance(message, m.TimedOut | m.Conflict | c.Compared):
                assert str(explain.failure(PLAN, message, 1)).replace("\n", "").isprintable()


def watch(data):
    hellos = {rank: m.Hello(rank, 4, "t", watch=True, digests=DIGESTS) for rank in range(4)}
    members = Members(PLAN.names, hellos, {rank: rank for rank in hellos})
    coordinator = CoordinatorWatch(members, LIMITS, 1)
    process = ProcessWatch(PLAN.names, hellos[1], LIMITS)
    process.released(hellos[0], 1)
    for now, chunk in enumerate(data.split(b"|"), start=1):
        try:
            received = wire.Decoder(w.TYPES, w.MAX_LINE).feed(chunk)
        except wire.ProtocolError:
            received = []
            coordinator.closed(now % 4, now)
        for message in received:
            process.received(message, now)  # As if from a process 0 that means harm.
            if now % 4 in members.links:
                coordinator.received(now % 4, message, now)
        coordinator.advance(now)
        process.advance(now)
    for _, sent in members.outbox:
        data = b"".join(sent.pieces) if isinstance(sent, wire.Batch) else wire.encode(sent)
        for message in wire.Decoder(w.TYPES, wire.MAX_COORDINATOR_LINE).feed(data):
            process.received(message, 99)
    assert all(line.text.replace("\n  ", "").isprintable() for line in process.lines.unlogged)


def decoded(types, limit, data):
    with contextlib.suppress(wire.ProtocolError):
        return wire.Decoder(types, limit).feed(data)
    return []


def supervisor(data):
    """Each chunk is from the command's channel, or from a hub and a peer that mean harm."""
    hub = Hub(JOIN, PLAN.names, 0)
    hub.received(0, JOIN, 0)
    machine = SupervisorMachine(Policy(1, 3, 42), 2, 7, 0)
    machine.placed(PLAN.names, 1)
    machine.met(s.Admitted(0), 0)
    for now, chunk in enumerate(data.split(b"|"), start=1):
        for message in decoded(channel.TYPES, channel.MAX_LINE, chunk):
            machine.process_said(7, message, now)
        for message in decoded(s.TYPES, s.MAX_LINE, chunk):
            hub.received(now % 2, message, now)
            machine.hub_said(message, now)
        if not chunk and machine.phase is Phase.RUNNING:
            machine.child_ended(7, Death(137, 9), now)
        elif not chunk and machine.phase is Phase.CLEANING:
            machine.cleaned_up(now)
        hub.advance(now)
        machine.advance(now)
    sent = [*machine.pod.outbox, *(message for _, message in hub.members.outbox if message)]
    assert all(wire.Decoder(s.TYPES, s.MAX_LINE).feed(wire.encode(each)) for each in sent)
    lines = [each.text for each in machine.actions if type(each) is actions.Say]
    assert all(line.replace("\n  ", "").isprintable() for line in lines)


def comparison(data):
    """Each chunk has one host's items."""
    chunks = data.split(b"|")[:4]
    hosts = Comparison({rank: c.Digests(*[str(len(one))] * 3) for rank, one in enumerate(chunks)})
    for rank, chunk in enumerate(chunks):
        for part in decoded(wire.by_type([c.Items]), wire.MAX_PEER_LINE, chunk):
            hosts.take(rank, part)
    result = wording.result_of(hosts, PLAN.names.of)
    assert decoded(m.TYPES, wire.MAX_COORDINATOR_LINE, wire.encode(result)) == [result]
    assert wording.warning(result).replace("\n", "").isprintable()


def command_line(data):
    line = ["python", *data.decode(errors="replace").split("\0")]
    program = parse_command(line)
    assert program is None or program.arguments == line[len(line) - len(program.arguments) :]
    own = HostIdentity({"rank": 0, "slice": 1}, {"vm": "host"})
    for given in named_values(line).values():
        assert 1 <= len(own.fingerprint("".join(given))) <= MOST_READINGS


TARGETS = [host_list, tpu_env, variables, decoder, watch, supervisor, comparison, command_line]
PEER = m.Hello(1, 4, "peer", problems=("x",))
NOTE = m.Note(m.NoteKind.FAILED, (1,), "a", 1, "{x}", "y")
WHO = Who(1, "process 1", "a", 7)
FAILURE = Failure(Kind.EXITED_WITH_STATUS, WHO, "SystemExit", "3", notes=("x",))
STACK = w.Stack("t", (w.Frame("a.py", 1, "f"),), "compiling")
SNAPSHOT = w.Snapshot("a.py:1", (STACK,) * 2, (w.DeadThread("t", "E", "a"),))
HERE = w.Here(1, w.State.RUNNING, snapshot=SNAPSHOT, milliseconds_still=9000)
ITEMS = [c.Items(tuple(c.Item(k, "arg1", (v,)) for k in c.Subject), True) for v in ("1", "22")]
WATCH_SEEDS = [
    [*[c.Digests("x", "y", "z", is_strict=True)] * 4, *ITEMS * 2, c.Compared(("x",), ("y",), (1,))],
    [FAILURE, w.Finished(), w.Bye(w.State.FAILED)],
    [w.StatusRequest(), w.BackendIsSlow(), HERE, w.EndJob(), w.Where(1, (w.Activity.BUSY,))],
    [*[w.NotMoving(9000)] * 4, *[HERE] * 4, w.Moving(), w.Idle()],
    [w.InShutdown(FAILURE), Suspect(1, FAILURE), Failure(Kind.JOB_STALLED)],
    [w.KeepPicture(w.Picture(1, 4, 9, ("x",))), w.Sigterm("t"), FAILURE, FAILURE],
    [Failure(Kind.BACKEND, WHO), w.BackendStarted(1), w.Probe(), w.Heard()],
    [w.Rows((w.Row(1, "a", w.State.LOST),), True), w.Remark("failed-alike", "x")],
]
JOIN = s.Join("key", 0, (("a", "b"),), 0)
KILL = s.Failed(Failure(Kind.KILLED, WHO, message="SIGKILL", retryable=True), job="j")
CLOSED = Failure(Kind.CLOSED, WHO)
IN_JOB = [channel.ImportedJax(), channel.Arrived(4, 1, WHO), channel.Joined("j", 4, WHO)]
STEPS = [each(0, step) for step in s.Step for each in (s.Ready, s.Proceed)]
SUPERVISOR_SEEDS = [
    [*IN_JOB, channel.Learned(CLOSED), KILL, s.Settled(1), Policy(0.5), channel.IsEnding()],
    [channel.ProgramFailed(FAILURE), channel.GotSigterm(), channel.GaveWay(), channel.Left()],
    [s.Join("key", 1, JOIN.command, 0), s.Reached(s.Stage.ARRIVED), s.NotThereYet(1, True, "a")],
    [s.WhyNotThere(), channel.Located("a.py:1"), s.Absence("x", (1,)), s.HadSigterm(0)],
    [*IN_JOB, KILL, None, None, None, *STEPS, s.NoRestart("x"), s.Farewell()],
    [s.Reached(s.Stage.JOINED, "j", 0, WHO), s.Failed(CLOSED), s.Probe(), s.Present(True)],
    [*IN_JOB, s.HasVanished(CLOSED, "j"), Suspect(1, FAILURE), channel.ToReport(FAILURE), None],
]
SEEDS = [
    [b"a.svc:1, 10.0.0.1\r\n[fd00::1]:2,vm:1:10.0.0.2,", b"WARNING: not set, sorry", b"fe80::1%e"],
    [b"ACCELERATOR_TYPE: 'v4-8'\nMEGASCALE_NUM_SLICES: \"2\"\n# x\n  y'"],
    [b"a,b|1|2|1|c:80|a:1,a:2|1,1,2|dns:///d:1|3|5s", b"local||||||1,1,1"],
    [
        wire.encode(PEER)
        + wire.encode(m.Pong(1))
        + wire.encode(m.Leave())
        + b"|"
        + wire.encode(OWN),
        wire.encode(m.Ping(1, m.Absent(((1, 2),), 2)))
        + wire.encode(m.Conflict(m.ConflictKind.RANK, OWN, PEER)),
        wire.encode(m.TimedOut(m.Absent(((0, 0), (2, 9)), 3))) + wire.encode(m.Release()),
        b"PRI * HTTP/2.0",
        wire.encode(PEER) + wire.encode(ITEMS[0]) + wire.encode(c.Compared(("x",), is_fatal=True)),
        wire.encode(m.Trouble(NOTE, "t")) + b"|" + wire.encode(PEER) + wire.encode(m.Listing("a")),
        wire.encode(m.TimedOut(m.Absent(((1, 1),), 1, notes=(NOTE,), hosts=("a",)))),
        wire.encode(m.Inquiry()) + b"|" + wire.encode(m.Hello(0, 4, "t", run="b", port_taken=True)),
    ],
    [b"|".join(map(wire.encode, seed)) for seed in WATCH_SEEDS],
    [b"|".join(wire.encode(each) if each else b"" for each in seed) for seed in SUPERVISOR_SEEDS],
    [b"|".join(map(wire.encode, [ITEMS[0], *ITEMS]))],
    [b"-u\0-Xdev\0-m\0tpucluster\0run\0python3\0a.py\0b"],
]


def main():
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as corpus:
        for target, seeds in enumerate(SEEDS):
            for number, seed in enumerate(seeds):
                Path(corpus, f"{target}-{number}").write_bytes(bytes([target]) + seed)
        flags = ["-max_total_time=300", "-timeout=10", *sys.argv[1:], corpus]
        atheris.Setup([sys.argv[0], *flags], lambda d: d and TARGETS[d[0] % len(TARGETS)](d[1:]))
        atheris.Fuzz()


if __name__ == "__main__":
    main()
