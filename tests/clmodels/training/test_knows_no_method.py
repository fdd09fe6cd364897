"""The loop and what it stands on know what a method is, but no method and none of their helpers."""

import ast
from pathlib import Path

import pytest

import clmodels
from clmodels.methods import method_names

INTERFACE = {f"clmodels.methods.shared.{name}" for name in ("method", "lesson", "abilities")}


def methods_in(code):
    """Their modules that it imports, and their names that it has as strings."""
    found, names = set(), set(method_names(pretrained=True))
    for node in ast.walk(ast.parse(code)):
        if isinstance(node, ast.ImportFrom | ast.Import):
            start = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            imported = {start + each.name for each in node.names}
            found |= {
                name
                for name in imported - {"clmodels.methods.make_method"}
                if name.startswith("clmodels.methods") and name.rpartition(".")[0] not in INTERFACE
            }
        elif isinstance(node, ast.Constant) and node.value in names:
            found.add(node.value)
    return found


@pytest.mark.parametrize("folder", ["training", "networks", "speed", "probes"])
def test_no_file_names_a_method(folder):
    files = list((Path(clmodels.__file__).parent / folder).rglob("*.py"))
    assert files
    assert {file.name: found for file in files if (found := methods_in(file.read_text()))} == {}


def test_a_name_or_a_helper_would_be_found():
    code = "from clmodels.methods.shared.buffer import Reservoir\nslow = part.name == 'der'"
    assert methods_in(code) == {"clmodels.methods.shared.buffer.Reservoir", "der"}
