"""The pages that mix Python and commands, followed from top to bottom as a reader would."""

import re
import shlex
import sys
from importlib.metadata import entry_points
from pathlib import Path

import pytest

PAGES = [x for x in sorted(Path(__file__).parents[1].glob("docs/*.md")) if "```sh" in x.read_text()]


@pytest.mark.walkthrough
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_works_as_it_says(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    commands, names = entry_points(group="console_scripts"), {"__name__": "example"}
    for language, code in re.findall(r"```(python|sh)\n(.*?)```", page.read_text(), re.DOTALL):
        if module := re.match(r"# (\w+\.py)\n", code):
            Path(module[1]).write_text(code)
        elif language == "python":
            capsys.readouterr()
            exec(code, names)
            assert capsys.readouterr().out.splitlines() == re.findall(r"print\(.*\)  # (.*)", code)
        else:
            for line in code.replace("\\\n", "").splitlines():
                if line == "export PYTHONPATH=.":
                    monkeypatch.syspath_prepend(tmp_path)
                else:
                    monkeypatch.setattr(sys, "argv", shlex.split(line))
                    commands[sys.argv[0]].load()()
    assert list(tmp_path.glob("runs/*/result.json"))
