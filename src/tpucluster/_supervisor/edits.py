"""Whether a restart would run what the first attempt ran. People edit while a job runs."""

import contextlib
import os
from collections.abc import Iterable, Sequence

from tpucluster._base.threads import call_within
from tpucluster._compare.files import FileReader, digest_of, has_changed
from tpucluster._compare.inventory import is_ignored
from tpucluster._compare.messages import MOST_CODE_ITEMS, Source, Subject
from tpucluster._failure.policy import Policy
from tpucluster._supervisor.restarts import Check

SECONDS = 10.0  # A network disk may be slow, or stuck.

_MOST_NAMED = 5


class Edits:
    """Keeps each file as it was when a process first told of it."""

    def __init__(self) -> None:
        self._sources: dict[str, Source] = {}  # By path.
        self._remarked: set[str] = set()

    def take(self, sources: Iterable[Source]) -> None:
        for source in sources:
            if len(self._sources) < 2 * MOST_CODE_ITEMS:
                self._sources.setdefault(source.path, source)

    def take_script_of(self, words: Sequence[str]) -> None:
        """The command's own script, of which no process tells if it is a shell's."""
        scripts = (word for word in words[:3] if word.endswith((".sh", ".py")) or word[:2] == "./")
        for path in map(os.path.abspath, list(scripts)[:1]):
            content = FileReader().read(path)
            if content is not None:
                self.take([Source(Subject.FILE, os.path.basename(path), path, digest_of(content))])

    def check(self, policy: Policy) -> Check:
        """Edited code stands in a restart's way. Some programs write their configuration back."""
        if policy.compare == "off":
            return Check()
        sources = self._sources.copy().values()
        compared = [each for each in sources if not is_ignored(each.name, policy.compare_ignore)]
        with contextlib.suppress(TimeoutError):
            changed = call_within(SECONDS, lambda: list(filter(has_changed, compared)))
            return self._judge(changed, is_strict=policy.compare == "strict")
        return Check(remark=f"the files could not be checked for edits within {SECONDS:g} s")

    def _judge(self, changed: list[Source], *, is_strict: bool) -> Check:
        fatal = [each for each in changed if is_strict or each.subject is not Subject.CONFIGURATION]
        if fatal:
            names = ",".join(each.name for each in fatal[:_MOST_NAMED])
            ignoring = f"add {names} to TPUCLUSTER_COMPARE_IGNORE"
            allowing = ignoring if len(fatal) <= _MOST_NAMED else "give --compare off"
            return Check(
                f"{_have_changed(fatal)}. Launch the job again to run what is there now. To let "
                f"restarts do that, {allowing}"
            )
        news = [each for each in changed if each.path not in self._remarked]
        self._remarked.update(each.path for each in news)
        return Check(
            remark=f"{_have_changed(news)}, so a restart may differ from it" if news else ""
        )


def _have_changed(sources: Sequence[Source]) -> str:
    names = [
        f"the version of {each.name}" if each.subject is Subject.VERSION else each.name
        for each in sources[:_MOST_NAMED]
    ]
    names += [f"{len(sources) - len(names)} more"] if sources[_MOST_NAMED:] else []
    listed = f"{', '.join(names[:-1])} and {names[-1]} have" if names[1:] else f"{names[0]} has"
    return f"{listed} changed since the first attempt"
