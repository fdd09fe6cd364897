"""examples/notebook.ipynb, in a real Jupyter kernel."""

import re

import nbformat
import pytest
from nbclient import NotebookClient

import sweep
from tests.commands import ROOT

pytestmark = pytest.mark.tutorial


def test_it_runs_and_shows_a_bar_a_table_and_figures(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    notebook, shown = nbformat.read(ROOT / "examples/notebook.ipynb", as_version=4), []

    class Watching(NotebookClient):
        def process_message(self, message, cell, index):
            shown.append(message["content"].get("data", {}))
            return super().process_message(message, cell, index)

    Watching(notebook, timeout=600).execute(cwd=tmp_path)
    nbformat.write(notebook, tmp_path / "executed.ipynb")

    html = "".join(data.get("text/html", "") for data in shown)
    assert len(set(re.findall(r'<progress value="(.+?)"', html))) > 2
    assert "<td>stay-close</td>" in html
    assert sum("image/png" in data for data in shown) == 2
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert [output.text for output in outputs if output.get("name") == "stderr"] == []
    printed = "".join(output.get("text", "") for output in outputs)
    right, images = map(int, re.search(r"(\d+) of (\d+) are right", printed).groups())
    assert right > 0.8 * images
    assert sweep.load(tmp_path / "runs/notebook").ranking.method[0] == "stay-close"
