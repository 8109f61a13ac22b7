"""The notebook and the examples of docs/python.md run as written."""

import re
from pathlib import Path

import nbclient
import nbformat

ROOT = Path(__file__).parents[2]


def test_notebook_renders_reports_and_prints_rule_file(tmp_path):
    notebook = nbclient.execute(nbformat.read(ROOT / "examples" / "tuning.ipynb", as_version=4), cwd=tmp_path)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert sum("image/png" in output.get("data", {}) for output in outputs) == 2
    assert "rules:" in outputs[-1]["text"]


def test_documentation_examples_run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for example in re.findall("```python\n(.*?)```", (ROOT / "docs" / "python.md").read_text(), re.DOTALL):
        exec(example, {})
    assert Path("reports/spring/report.png").exists()
    assert "SlowCall" in capsys.readouterr().out
