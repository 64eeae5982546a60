"""A restart runs what the first attempt ran, or there is none."""

import os
import re
import shutil
import time

import pytest
from supervised_jobs import SCRIPT, go

from harness.jobs import Job

pytestmark = [pytest.mark.spawns, pytest.mark.barrier]

TRAIN = f"""import runpy, sys, threading, model, widgets
threading.Timer(0.5, __import__, ["late"]).start()
sys.argv[1:1] = ["is_killed", "0"]
runpy.run_path({str(SCRIPT)!r})
"""
FILES = {
    "train.py": TRAIN,
    "job.sh": 'cd "$PROJECT" && python train.py --config run.yaml\nexit $?\n',
    "model.py": "",
    "late.py": "",
    "run.yaml": "lr: 1\n",
    "site-packages/widgets.py": "",
    "site-packages/widgets-1.0.dist-info/RECORD": "widgets.py,,\n",
}


def play(edit, size=2, **env):
    """The last host's project is edited while the job runs, and then worker 0 is killed."""
    with Job(size, TPUCLUSTER_EXIT_AFTER="0", TPUCLUSTER_RETRY_STATUS="42", **env) as job:
        hosts = []
        for host in range(size):
            project = job.folder / f"host-{host}"
            for name, text in FILES.items():
                (project / name).parent.mkdir(parents=True, exist_ok=True)
                (project / name).write_text(text)
            (project / "go").symlink_to(job.folder / "go")
            own = {"PROJECT": str(project), "ALSO_ON_PATH": project / "site-packages"}
            hosts.append(job.run(host, "--max-restarts=1", "sh", project / "job.sh", **own))
        for host in hosts:
            host.wait_for("has joined")
        time.sleep(3)  # The late import is seen.
        edit(project)
        go(job, hosts) if size > 1 else (job.folder / "go").touch()
        return [host.wait() for host in hosts], [host.said for host in hosts]


def appends_to(name):
    return lambda project: (project / name).write_text(f"{FILES[name]}# The next experiment.\n")


def upgrades(project):
    metadata = project / "site-packages/widgets-1.0.dist-info"
    shutil.move(metadata, metadata.with_name("widgets-2.0.dist-info"))


@pytest.mark.parametrize(
    ("edit", "what"),
    [
        *((appends_to(name), name) for name in ("train.py", "model.py", "late.py", "job.sh")),
        (lambda project: (project / "model.py").unlink(), "model.py"),
        (upgrades, "the version of widgets"),
    ],
)
def test_edited_code_is_named_on_every_host_and_not_restarted(edit, what):
    statuses, said = play(edit)
    assert statuses == [137, 42]
    for lines in said:
        assert "is not started again" in lines[-1]
        assert f"{what} has changed since the first attempt. Launch the job again" in lines[-1]


def test_a_job_of_one_too_and_the_fix_works():
    statuses, (lines,) = play(appends_to("model.py"), size=1)
    (names,) = re.findall(r"add (\S+) to TPUCLUSTER_COMPARE_IGNORE", lines[-1])
    assert statuses == [137]
    assert play(appends_to("model.py"), size=1, TPUCLUSTER_COMPARE_IGNORE=names)[0] == [0]


def test_it_goes_by_content():
    def syncs_the_same(project):
        (project / "model.py").unlink()
        (project / "model.py").touch()
        (project / "train.py").write_bytes(TRAIN.replace("\n", "\r\n").encode())
        os.utime(project / "run.yaml")

    statuses, said = play(syncs_the_same)
    assert (statuses, "changed" in str(said)) == ([0, 0], False)


def test_with_the_comparison_off_anything_is_restarted():
    assert play(appends_to("train.py"), TPUCLUSTER_COMPARE="off")[0] == [0, 0]


@pytest.mark.parametrize(("mode", "expected"), [("warn", [0, 0]), ("strict", [137, 42])])
def test_an_edited_configuration_draws_a_warning_or_under_strict_stops_it(mode, expected):
    statuses, said = play(appends_to("run.yaml"), TPUCLUSTER_COMPARE=mode)
    assert statuses == expected
    for lines in said:
        assert str(lines).count("run.yaml has changed since the first attempt") == 1
