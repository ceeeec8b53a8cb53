"""What pyproject.toml says is needed is what the code needs."""

import ast
import re
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
DISTRIBUTIONS = {"erfa": "pyerfa", "sklearn": "scikit-learn", "yaml": "pyyaml"}
NEVER_IMPORTED = {"gdpyc", "pyvo"}
USED_IF_PRESENT = {"cffi"}


def imported_libraries():
    names = set()
    for path in (ROOT / "vo_qsel").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                names |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                names.add(node.module)
    libraries = {name.partition(".")[0] for name in names} - {"vo_qsel", *sys.stdlib_module_names}
    return {DISTRIBUTIONS.get(name, name) for name in libraries}


def test_the_declared_libraries_are_the_imported_ones():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    lines = project["dependencies"] + project["optional-dependencies"]["cluster"]
    declared = {re.match(r"[\w-]+", line)[0] for line in lines}
    assert declared - NEVER_IMPORTED == imported_libraries() - USED_IF_PRESENT


def test_every_package_is_listed_for_the_wheel():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["tool"]["setuptools"]["packages"]
    found = {".".join(path.relative_to(ROOT).parts[:-1]) for path in (ROOT / "vo_qsel").rglob("__init__.py")}
    assert set(listed) == found | {"vo_qsel.tap_schema"}


def test_no_pattern_repeats_a_group_possessively():
    """Python before 3.11.5, such as Debian 12's, matches those wrongly. An atomic group does the same safely."""
    files = [path for ending in ("py", "lark", "toml") for path in (ROOT / "vo_qsel").rglob(f"*.{ending}")]
    possessive = re.compile(r"\)([*+?]|\{[0-9,]+\})\+")
    assert len(files) > 300
    assert [path.name for path in files if possessive.search(path.read_text("utf-8"))] == []
