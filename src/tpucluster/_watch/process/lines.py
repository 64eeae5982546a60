"""The lines that are to be logged, with the fields that alerts read."""

from typing import Any, NamedTuple

from tpucluster._watch.messages import Remark


class Line(NamedTuple):
    """One record. Its fields are public, as json_fields."""

    text: str
    fields: dict[str, Any]


class Lines:
    """Collects the lines. The loop logs what it finds in ``unlogged``."""

    def __init__(self) -> None:
        self.unlogged: list[Line] = []

    def say(self, remark: Remark, **more: object) -> None:
        fields = {
            "kind": remark.kind,
            "ranks": list(remark.ranks),
            "seconds": remark.seconds,
            "picture": list(remark.picture),
            **more,
        }
        self.unlogged.append(Line("\n  ".join([remark.text, *remark.picture]), fields))
