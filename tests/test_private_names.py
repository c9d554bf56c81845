"""Only `arrays` and `runtime` touch the private attributes of arrays and queues."""

import ast
from pathlib import Path

import towpath

PRIVATE = {"_view", "_engine", "_lane", "_node", "_strided", "_to_view", "_viewing", "_is_scalar", "_is_read_only"}


def private_uses(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Attribute) and node.attr in PRIVATE and ast.unparse(node.value) != "self":
            yield ast.unparse(node)


def test_the_check_tells_an_objects_own_attributes_from_anothers():
    assert list(private_uses("self._engine, self.queue._lane, x._view")) == ["self.queue._lane", "x._view"]


def test_other_packages_use_the_accessors():
    root = Path(towpath.__file__).parent
    paths = [path for path in root.rglob("*.py") if path.relative_to(root).parts[0] not in ("arrays", "runtime")]
    found = [f"{path.relative_to(root)}: {use}" for path in paths for use in private_uses(path.read_text("utf-8"))]
    assert paths
    assert not found, "Use arrays/core/access.py, or queue_engine and queue_lane in runtime/submission/queues.py."
