"""The manual says what the product does."""

import inspect
import os
import re
import subprocess
import sys
from pathlib import Path

import click
import pytest

from tests.generated_pages import PAGES, python_twin
from vo_qsel.cli.main import main

ROOT = Path(__file__).resolve().parents[1]
COMMAND_LINE_ONLY = {"output", "samp", "all_sources"}
"""Python has `write`, `send` and `sources` for these."""


def blocks(page, language):
    return "\n".join(re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL))


def test_the_tutorial_runs(tmp_path):
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    commands = blocks("docs/tutorial.md", "sh")
    assert commands.count("vo-qsel ") + commands.count("awk ") < 10
    (tmp_path / "example.py").write_text(blocks("docs/tutorial.md", "python"))
    script = f"{commands}\npython example.py"
    result = subprocess.run(
        ["bash", "-ec", script], cwd=tmp_path, env=environment, capture_output=True, text=True, check=False
    )
    assert result.returncode == 0, result.stderr
    assert "With p_qso >= 0.5: 2 of 3 observed proved quasars" in result.stdout
    assert "The list is the same as before" in result.stdout
    first, second = ((tmp_path / f"night{night}.starlist").read_text().splitlines() for night in (1, 2))
    assert (len(first), len(second)) == (45, 40)
    assert second[0][:15] == first[3][:15]


@pytest.mark.parametrize("page", PAGES)
def test_a_generated_page_is_current(page):
    assert (ROOT / "docs" / page).read_text("utf-8") == PAGES[page](), "run python -m tests.generated_pages"


@pytest.mark.parametrize("command", [each for each in main.commands.values() if python_twin(each)], ids=str)
def test_each_option_is_a_keyword_in_python(command):
    options = {each.name for each in command.params if isinstance(each, click.Option) and each.expose_value}
    assert options - set(inspect.signature(python_twin(command)).parameters) <= COMMAND_LINE_ONLY


def test_each_option_is_explained():
    options = [(name, each) for name, command in main.commands.items() for each in command.params]
    assert not [
        (name, each.name) for name, each in options if isinstance(each, click.Option) and not each.help
    ]


def test_links_lead_somewhere():
    pages = [*ROOT.glob("*.md"), *(ROOT / "docs").glob("*.md")]
    links = [
        (page, link)
        for page in pages
        for link in re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text("utf-8"))
    ]
    assert len(links) > 20
    assert not [(page.name, link) for page, link in links if not (page.parent / link).exists()]
