import pytest

from tpucluster._rollcall.copies import parse_command


@pytest.mark.parametrize(
    ("command", "program"),
    [
        ("python3 train.py -m 1", ("script", "train.py", ["-m", "1"])),
        ("/bin/python3.12 -u -X dev -Wignore train.py", ("script", "train.py", [])),
        ("python -um train x", ("m", "train", ["x"])),
        ("python -mtrain", ("m", "train", [])),
        ("python -c pass", ("c", "pass", [])),
        ("python /bin/tpucluster run train.py x", ("script", "train.py", ["x"])),
        ("python -m tpucluster run python3 -u train.py", ("script", "train.py", [])),
        ("python -m tpucluster.testing._worker 5 {} run a.py", ("script", "a.py", [])),
        ("timeout 5 python train.py", None),
        ("ray::Worker", None),
        ("python -u", None),
    ],
)
def test_what_a_command_runs(command, program):
    assert parse_command(command.split()) == program
