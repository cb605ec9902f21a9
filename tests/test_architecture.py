import ast
import graphlib
from collections import defaultdict
from pathlib import Path

ROOT = Path(__file__).parents[1]
PACKAGES = ("drem_tf", "beam", "tfx_pipeline")


def part(module):
    """The folder or file directly under drem_tf, or else the package."""
    names = module.split(".")
    return ".".join(names[: 2 if names[0] == "drem_tf" else 1])


def imports():
    found = defaultdict(set)
    for path in (path for package in PACKAGES for path in (ROOT / package).rglob("*.py")):
        own = part(".".join(path.relative_to(ROOT).with_suffix("").parts))
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.split(".")[0] in PACKAGES:
                found[own] |= {part(f"{node.module}.{name.name}") for name in node.names} - {own}
    return found


def test_imports_point_one_way():
    found = imports()
    order = list(graphlib.TopologicalSorter(found).static_order())
    assert order.index("drem_tf.data") < order.index("beam") < order.index("tfx_pipeline")
    assert {own for own, used in found.items() if used & set(PACKAGES)} == {"drem_tf.cli", "tfx_pipeline"}
