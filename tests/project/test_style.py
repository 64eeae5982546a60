"""The habits of the source that no linter holds."""

import ast
from pathlib import Path

SOURCE = Path(__file__).parents[2] / "src"
NODES = [
    (path.name, node)
    for path in SOURCE.rglob("*.py")
    for node in ast.walk(ast.parse(path.read_text()))
]
CLASSES = [node for _, node in NODES if isinstance(node, ast.ClassDef)]


def test_an_assignment_sets_one_value():
    def is_packed(node):
        is_tuple_to_tuple = {type(node.targets[0]), type(node.value)} == {ast.Tuple}
        return is_tuple_to_tuple or len(node.targets) > 1

    assignments = ((file, node) for file, node in NODES if isinstance(node, ast.Assign))
    assert [(file, node.lineno) for file, node in assignments if is_packed(node)] == []


def test_every_class_has_a_docstring():
    assert [cls.name for cls in CLASSES if not ast.get_docstring(cls)] == []
