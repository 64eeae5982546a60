"""The manual's examples run, and its names, links and error texts are real."""

import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from children import python
from hosts import assert_connected
from problems import one_of_each

import tpucluster
from tpucluster._base.settings import Settings
from tpucluster._cli.arguments import build_parser
from tpucluster._cli.run_options import FOR_VARIABLES, parse_options
from tpucluster._doctor.checks import CHECKS
from tpucluster._failure.policy_variables import policy_of
from tpucluster._failure.report import Report
from tpucluster._supervisor.deaths import FATAL_SIGNALS
from tpucluster.testing import Pod

pytestmark = pytest.mark.long

ROOT = Path(__file__).parents[2]
PAGES = {path.name: path for path in [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]}
SOURCE = "\n".join(path.read_text() for path in ROOT.glob("src/**/*.py"))
TRAIN = "import jax\njax.distributed.initialize()\nprint('trained')\n"
# The launchers' commands just run what they are given.
STAND_INS = """
tpucluster() { "$PYTHON" -m tpucluster "$@"; }
xpk() { for word; do case $word in --command=*) eval "${word#--command=}";; esac; done; }
docker() { test -s tpu.env; while [ "$1" != tpucluster ]; do shift; done; "$@"; }
"""
ELSEWHERE = re.compile("python3 -m venv|gcloud|srun")


def text(page):
    return PAGES[page].read_text()


def blocks(language, *, unless=()):
    found = []
    for page in PAGES:
        fences = re.findall(rf"^( *)```{language}\n(.*?)^\1```", text(page), re.M | re.S)
        found += [
            pytest.param(body, id=f"{page}-{number}")
            for number, (_, body) in enumerate(fences)
            if not body.startswith(unless)
        ]
    return found


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (tmp_path / "maxtext/trainers/pre_train").mkdir(parents=True)
    for name in ("train.py", "maxtext/trainers/pre_train/train.py"):
        (tmp_path / name).write_text(TRAIN)
    monkeypatch.chdir(tmp_path)


# The sessions `ray` and `frameworks` run the others.
@pytest.mark.parametrize("source", blocks("python", unless=("import ray", "import orbax")))
@pytest.mark.spawns
def test_python_examples(source):
    if "tpucluster.testing" in source:
        result = python("-c", source)
        assert result.returncode == 0, result.stderr
        return
    with Pod(1, stock=True) as pod:
        pod.servers[0].attributes["my-rank"] = "0"
        result = pod.run(["-c", f"{source}\nprint(tpucluster.is_installed())"])
    assert result.ok, result.hosts[0].output
    assert "True" in result.hosts[0].output.split()


def shell(script, pod, host):
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    more = {"PYTHON": sys.executable, "PATH": path, "FIT_JAX_TO_LOOPBACK": "1"}
    more["SKYPILOT_TASK_ID"] = "sky-1"
    return subprocess.run(
        ["sh", "-ec", STAND_INS + script],
        env={**pod.environ(host), **more},
        capture_output=True,
        text=True,
        timeout=350,
    )


# The README's two commands install packages; CI runs the one and the package session the other.
# gcloud and srun have sessions of their own, and `stop` must not run here.
@pytest.mark.spawns
@pytest.mark.parametrize("script", [b for b in blocks("sh") if not ELSEWHERE.search(b.values[0])])
def test_shell_examples(script):
    with Pod(1) as pod:
        result = shell(script, pod, 0)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "trained" in result.stdout or "train" not in script


@pytest.mark.spawns
def test_the_documented_use_of_env_stops_a_script():
    (script,) = [each.values[0] for each in blocks("sh") if each.values[0].startswith("variables=")]
    with Pod(1, environment="gke", env={"TPU_WORKER_ID": "9"}) as pod:
        result = shell(f"set +e\n{script}echo carried on", pod, 0)
    assert (result.returncode, result.stdout) == (1, "")


@pytest.mark.spawns
def test_the_readmes_variables_bring_a_pod_up_without_the_metadata_server():
    (block,) = [each.values[0] for each in blocks("sh") if "TPU_SKIP_MDS_QUERY" in each.values[0]]
    on_loopback = block.replace("10.130.0.2", "127.0.0.1").replace("10.130.0.3", "127.0.1.2")
    env = dict(re.findall(r"(\w+)=(\S+)", on_loopback))
    with Pod(2, env=env) as pod:
        hosts = [pod.start(number, env={"TPU_WORKER_ID": str(number)}) for number in range(2)]
        assert_connected([host.wait() for host in hosts])
    assert [server.requests for server in pod.servers] == [[], []]


def test_the_sample_report_has_the_real_fields():
    (block,) = blocks("json")
    assert Report(**json.loads(block.values[0])).to_json() == block.values[0].strip()


def test_the_jobset_fits_together():
    (block,) = blocks("yaml")
    (job,) = yaml.safe_load(block.values[0])["spec"]["replicatedJobs"]
    spec = job["template"]["spec"]
    pod = spec["template"]["spec"]
    (container,) = pod["containers"]
    rows, columns = pod["nodeSelector"]["cloud.google.com/gke-tpu-topology"].split("x")
    chips = spec["parallelism"] * container["resources"]["limits"]["google.com/tpu"]
    assert chips == int(rows) * int(columns)
    assert build_parser().parse_args(container["command"][1:]).name == "run"
    assert pod["terminationGracePeriodSeconds"] > 30
    env = parse_options(container["command"][2:]).variables
    used = re.findall(r"\$\((\w+)\)", env["TPUCLUSTER_RUN_ID"])
    assert used == [each["name"] for each in container["env"]]
    settings, (disruption, rule) = Settings(env), spec["podFailurePolicy"]["rules"]
    assert disruption == {"action": "Count", "onPodConditions": [{"type": "DisruptionTarget"}]}
    assert rule["onExitCodes"]["operator"] == "NotIn"
    assert policy_of(settings).exit_status(1, retryable=False) not in rule["onExitCodes"]["values"]
    deaths = [128 + number for number in (*FATAL_SIGNALS, signal.SIGTERM)]
    retried = [policy_of(settings).exit_status(1, retryable=True), *sorted(deaths), 255]
    assert rule["onExitCodes"]["values"] == retried  # Kubernetes wants them in order.
    for each in yaml.safe_load(block.values[0])["spec"]["failurePolicy"]["rules"]:
        assert re.fullmatch(r"[A-Za-z]\w*", each["name"])  # JobSet requires one, without hyphens.


def test_ci_runs_the_readmes_test_command():
    (line,) = re.findall(r"^python3 .*nox$", text("README.md"), re.M)
    assert line in (ROOT / ".ci/run").read_text()


def test_every_nox_session_is_documented_and_real():
    defined = set(
        re.findall(r"^@nox.session.*\n(?:@.*\n)*def (\w+)", (ROOT / "noxfile.py").read_text(), re.M)
    )
    named = set(re.findall(r"nox -s (\w+)", "".join(map(text, PAGES))))
    assert named == defined


def test_the_reference_is_complete(capsys):
    for page, names in {
        "api.md": [*tpucluster.__all__, *tpucluster.testing.__all__],
        "configuration.md": re.findall(r"TPUCLUSTER_[A-Z_]+", SOURCE),
        "commands.md": CHECKS,
    }.items():
        assert [name for name in names if f"`{name}" not in text(page)] == []
    for name in ("detect", "doctor", "env", "simulate", "status", "stop"):
        with pytest.raises(SystemExit):
            build_parser().parse_args([name, "--help"])
    options = set(re.findall(r"\[(--[a-z-]+)", capsys.readouterr().out))
    assert [option for option in options if option not in text("commands.md")] == []
    assert [option for option in FOR_VARIABLES if option not in text("supervisor.md")] == []


def test_troubleshooting_quotes_real_messages():
    ours = text("troubleshooting.md").partition("## Errors from tpucluster")[2]
    quotes = re.findall(r"`(.*?)`", "".join(re.findall(r"^\| (.*?) \|", ours, re.M)))
    assert len(quotes) > 5
    said = "\n".join(map(str, one_of_each()))
    assert [quote for quote in quotes if quote not in said] == []


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    broken = []
    for file, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", text(page)):
        target = PAGES[page].parent / (file or page)
        heading = f"# {anchor.replace('-', ' ')}\n"
        if not target.exists() or (
            anchor and heading not in target.read_text().lower().replace("'", "")
        ):
            broken.append((file, anchor))
    assert broken == []
