"""The habits of the source that no linter holds."""

import ast
import collections
import re
from pathlib import Path

SOURCE = Path(__file__).parents[2] / "src"
NODES = [
    (path.name, node)
    for path in SOURCE.rglob("*.py")
    for node in ast.walk(ast.parse(path.read_text()))
]
CLASSES = [node for _, node in NODES if isinstance(node, ast.ClassDef)]
MOST_FIELDS = 13


def test_an_assignment_sets_one_value():
    def is_packed(node):
        is_tuple_to_tuple = {type(node.targets[0]), type(node.value)} == {ast.Tuple}
        return is_tuple_to_tuple or len(node.targets) > 1

    assignments = ((file, node) for file, node in NODES if isinstance(node, ast.Assign))
    assert [(file, node.lineno) for file, node in assignments if is_packed(node)] == []


def test_every_class_has_a_docstring_and_a_name_of_its_own():
    assert [cls.name for cls in CLASSES if not ast.get_docstring(cls)] == []
    names = collections.Counter(cls.name for cls in CLASSES)
    assert [name for name, count in names.items() if count > 1] == []


def test_a_reader_can_hold_a_classs_state_in_mind():
    def fields(cls):
        targets = (node for node in ast.walk(cls) if isinstance(getattr(node, "ctx", 0), ast.Store))
        return {name for name in map(ast.unparse, targets) if re.fullmatch(r"self\.\w+", name)}

    assert [cls.name for cls in CLASSES if len(fields(cls)) > MOST_FIELDS] == []
