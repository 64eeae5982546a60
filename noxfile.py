"""Plain `nox` runs lint, types and tests. `nox --list` shows the rest."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import nox

nox.options.sessions = ["lint", "types", "tests"]
nox.options.error_on_missing_interpreters = True

PYTHONS = ["3.10", "3.11", "3.12", "3.13", "3.14", "3.15"]
NEWEST_PYTHON = PYTHONS[-1]
EVIDENCE_PYTHON = "3.12"  # The oldest that takes the newest JAX, and one that every tool supports.
PYTHON_FOR = {
    "0.4.23": "3.10",
    "0.4.26": "3.10",
    "0.4.34": "3.10",
    "0.6.2": "3.10",
    "0.8.0": "3.11",
    "0.10.2": "3.11",
    "0.12.1": "3.12",
}
FRAMEWORKS = {
    "orbax": ["flax", "optax", "orbax-checkpoint"],
    "keras": ["keras", "scipy"],
    "hydra": ["hydra-core", "optax"],
    "maxtext": ["maxtext[tpu]==0.2.7", "jax==0.12.1"],  # Its Flax does not import on JAX 0.12.2.
    "levanter": ["--prerelease=allow", "marin-levanter"],
}
NOT_FOR_THE_CPU = ["libtpu", "nvidia-cuda-cccl", "torch"]
SOAK = {"SOAK_ROUNDS": "20"}
SOURCES = ["wheel", "git", "editable", "target"]
QUICK_IMPORT = "ml_dtypes<0.6"  # Beside NumPy before 2.5, a later one slows every child's import.
TEST_TOOLS = ["hypothesis", "pytest>=8", "pytest-timeout", "pytest-xdist", "pyyaml"]
TEST_TOOLS += ["click", "eventlet", "gevent", "hydra-core"]  # What users' scripts run under.
PYTEST = ["pytest", "-q", "-n", "6", "--dist=worksteal"]  # More workers than cores: tests wait.

if shutil.which("pyenv"):
    # Its shims refuse to run an installed Python that is not selected.
    listings = (["pyenv", "version-name"], ["pyenv", "versions", "--bare"])
    names = [subprocess.run(c, capture_output=True, text=True, timeout=60).stdout for c in listings]
    os.environ["PYENV_VERSION"] = ":".join(" ".join(names).split())


def pinned(version):
    limits = ["numpy<2", "scipy<1.13"] if version in ("0.4.23", "0.4.26") else []
    if version == "0.4.34":
        limits.append(QUICK_IMPORT)
    return [f"jax=={version}", f"jaxlib=={version}", *limits]


def for_releases(*versions):
    cases = [nox.param(PYTHON_FOR[version], version, id=version) for version in versions]
    return nox.parametrize("python,version", cases)


@nox.session
def lint(session):
    """Style, and the order of imports."""
    session.install("ruff", "import-linter")
    session.run("ruff", "check", ".")
    session.run("ruff", "format", "--check", ".")
    session.run("lint-imports", env={"PYTHONPATH": "src"})


@nox.session
def types(session):
    """Strict mypy on the source."""
    session.install("mypy", "packaging", "tenacity")
    session.run("mypy")


@nox.session
def tests(session):
    """The product's tests, on the built wheel and the newest JAX that this Python takes."""
    session.install(".", *[QUICK_IMPORT] * (sys.version_info < (3, 12)), *TEST_TOOLS)
    session.run(*PYTEST, *(session.posargs or ["-m", "not long"]))


@nox.session(reuse_venv=True)
def quick(session):
    """The tests that need no child process, and no JAX."""
    session.install("packaging", "tenacity", *TEST_TOOLS)
    session.install("--no-deps", "--editable", ".")
    session.run(*PYTEST, "-m", "not spawns and not long", *session.posargs)


@nox.session(python=EVIDENCE_PYTHON)
def endings(session):
    """The endings that meet JAX's exit barrier or its abort, which the stand-in lacks."""
    session.install(".", *TEST_TOOLS)
    session.run(*PYTEST, "-m", "barrier", env={"REAL_JAX": "1"})


@nox.session
@for_releases("0.4.34", "0.12.1")
def jax(session, version):
    """The tests that depend on JAX."""
    session.install(".", *pinned(version), *TEST_TOOLS)
    session.run(*PYTEST, "-m", "jax", *session.posargs)


@nox.session(python=NEWEST_PYTHON)
def newest(session):
    """The tests that depend on JAX or on Python, on the newest of both."""
    session.install("--upgrade", ".", "jax", "jaxlib", *TEST_TOOLS)
    session.run(*PYTEST, "-m", "jax or python", *session.posargs)


@nox.session(python=PYTHONS)
def pythons(session):
    """How processes end and stall on each Python, around a stand-in for JAX."""
    session.install("packaging", "tenacity", *TEST_TOOLS)
    session.install("--no-deps", ".")
    session.run(*PYTEST, "-m", "python and not jax", *session.posargs)


@nox.session(python=PYTHON_FOR["0.4.23"])
def oldest(session):
    """The metadata client, a bring-up and the supervisor, on the oldest dependencies."""
    allowed = nox.project.load_toml("pyproject.toml")["project"]["dependencies"]
    floors = [requirement.replace(">=", "==") for requirement in allowed]
    session.install(".", *floors, *pinned("0.4.23"), *TEST_TOOLS)
    session.run(*PYTEST, "-m", "dependencies or connects")
    session.run(
        *PYTEST, "tests/_supervisor", "tests/_failure", "-m", "barrier", env={"REAL_JAX": "1"}
    )


@nox.session
@for_releases(*PYTHON_FOR)
def connects(session, version):
    """Installing leaves this JAX in place, real processes connect, and a failure is named."""
    session.install(*pinned(version))
    session.install(".", *TEST_TOOLS)
    session.run("python", "-c", f"import jax; assert jax.__version__ == {version!r}")
    session.run(*PYTEST, "-m", "connects")


@nox.session
@nox.parametrize("source", SOURCES, ids=SOURCES)
def package(session, source):
    """However it is installed, the hook, the supervisor and simulate work."""
    folder, root = Path(session.create_tmp()).resolve(), Path.cwd()
    env = {"PYTHONPATH": str(folder / "target")} if source == "target" else {}
    if source == "wheel":
        session.run("pip", "wheel", "--no-deps", "--wheel-dir", str(folder), ".")
        session.install(max(folder.glob("*.whl")))
    else:
        ways = {"git": [f"git+{root.as_uri()}"], "editable": ["-e", "."]}
        session.install(*ways.get(source, ["--target", folder / "target", "."]))
    session.chdir(folder)

    def tpucluster(*words, **options):
        return session.run("python", "-m", "tpucluster", *words, env=env, **options)

    show = [str(root / "tests/programs/is_hooked.py"), "and in a child"]
    outputs = [tpucluster("run", *show, silent=True)]
    if source != "target":
        outputs.append(session.run("python", *show, env={"TPUCLUSTER_ENABLE": "1"}, silent=True))
    if set(outputs) != {"True\nTrue\n"}:
        session.error(outputs)
    (folder / "dies.py").write_text("import os; os.kill(os.getpid(), 9)")
    said = tpucluster("run", "--max-restarts=1", "dies.py", success_codes=[137], silent=True)
    if said.count("was killed by SIGKILL") != 2:
        session.error(said)
    tpucluster("simulate")
    if "ConnectionError" not in (
        said := tpucluster("simulate", "--stock", success_codes=[1], silent=True)
    ):
        session.error(said)


@nox.session(python=NEWEST_PYTHON)
def drift(session):
    """The newest JAX's TPU detection reads nothing that tpucluster does not know."""
    session.install("--upgrade", ".", "jax", "jaxlib")
    session.run("python", "-m", "evidence.jax_drift")


@nox.session
def chaos(session):
    """1,000 seeded jobs with random faults."""
    session.install(".")
    session.run("python", "-m", "evidence.chaos", *session.posargs)


@nox.session
def supervised(session):
    """200 seeded pods under supervisors, killed, frozen or preempted. It takes --mutants."""
    session.install(".")
    session.run("python", "-m", "evidence.supervised", *session.posargs)


@nox.session
def parent(session):
    """300 seeded commands with and without the supervisor, which may differ only as documented."""
    session.install(".")
    session.run("python", "-m", "evidence.parent_parity", *session.posargs)


@nox.session
def memory(session):
    """A real out-of-memory kill, in a small cgroup. It needs root and cgroup v1."""
    session.install(".")
    session.run("python", "-m", "evidence.out_of_memory")


@nox.session(python=EVIDENCE_PYTHON)
def parity(session):
    """Generated pods on JAX alone and under tpucluster, which may differ only as documented."""
    session.install(".")
    session.run("python", "-m", "evidence.parity", *session.posargs)


@nox.session(python=EVIDENCE_PYTHON)
def ray(session):
    """Real Ray workers are hooked, in namespaces that have no network but loopback."""
    session.install(".", "ray[train]")
    session.run("python", "-m", "evidence.ray_job", *session.posargs)


@nox.session(python=EVIDENCE_PYTHON)
def ssh(session):
    """The SSH recipes, through a real sshd. It needs root, and openssh-server and -client."""
    session.install(".")
    session.run("python", "-m", "evidence.launchers.ssh")


@nox.session(python=EVIDENCE_PYTHON)
def slurm(session):
    """The Slurm recipe, on a real Slurm. It needs root, and slurmctld, slurmd and slurm-client."""
    session.install(".")
    session.run("python", "-m", "evidence.launchers.slurm")


@nox.session(python=EVIDENCE_PYTHON)
def cut(session):
    """The link between two network namespaces is cut under a real job."""
    session.install(".")
    session.run("python", "-m", "evidence.cut_link")


@nox.session(python=EVIDENCE_PYTHON)
@nox.parametrize("name", list(FRAMEWORKS), ids=list(FRAMEWORKS))
def frameworks(session, name):
    """A real framework is left alone when healthy, and explained and ended when it hangs."""
    (unwanted := Path(session.create_tmp(), "unwanted.txt")).write_text("\n".join(NOT_FOR_THE_CPU))
    session.install("uv")  # Unlike pip, it can leave a dependency out.
    session.run("uv", "pip", "install", "-q", "--excludes", unwanted, ".", *FRAMEWORKS[name])
    session.run("python", "-m", "evidence.frameworks", name)
    if name == "maxtext":
        session.run("python", "-m", "evidence.benchmark", "comparison")


@nox.session
def loaders(session):
    """Real loaders and pools lose a worker process, and their exceptions are retryable."""
    session.install(".", "datasets", "grain", "joblib", "torch")
    session.run("python", "-m", "evidence.lost_workers")


@nox.session(python=False)
def soak(session):
    """Threads, garbage, stalls and `status` for minutes, on each Python that is given by path."""
    for number, python in enumerate(session.posargs or [sys.executable]):
        folder = Path(".nox", f"soak-{number}").resolve()
        session.run(python, "-m", "venv", "--clear", folder)
        tools = [*TEST_TOOLS, "pytest<9"]  # A later one does not start on Python 3.10.0.
        for packages in (["packaging", "tenacity", *tools], ["--no-deps", "."]):
            session.run(folder / "bin/pip", "install", "-q", *packages)
        session.run(folder / "bin/pytest", *PYTEST[1:], "tests/_watch/test_soak.py", env=SOAK)


@nox.session
def mutants(session):
    """Broken on purpose, the product breaks the chaos run's invariants."""
    session.install(".")
    session.run("python", "-m", "evidence.mutants", *session.posargs)


@nox.session
@for_releases("0.4.23", "0.4.34", "0.12.1")
def report(session, version):
    """32 real JAX processes behind flaky metadata servers, twenty times, leave no thread."""
    session.install(".", *pinned(version))
    session.run("python", "-m", "evidence.original_report", *session.posargs)


@nox.session(python=EVIDENCE_PYTHON)
def fuzz(session):
    """Five minutes of fuzzing."""
    session.install(".", "atheris")
    session.run("python", "-m", "evidence.fuzz", *session.posargs)


@nox.session(python=EVIDENCE_PYTHON)
def benchmark(session):
    """tpucluster beside JAX alone: the tables in docs/evidence.md."""
    session.install(".", "matplotlib")
    session.run("python", "-m", "evidence.benchmark", *session.posargs)
