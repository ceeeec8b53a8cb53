"""The manual says what the product does."""

import os
import re
import subprocess
import sys
from pathlib import Path

from vo_qsel.tables.declared import declared_fields, declared_schema
from vo_qsel.tables.metadata import ColumnInfo

ROOT = Path(__file__).resolve().parents[1]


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


def columns_page():
    def section(title, fields):
        rows = (
            f"| `{field.name}` | {field.type} | {info.unit} | {info.description} |"
            for field in fields
            for info in [ColumnInfo.of(field)]
        )
        return "\n".join([f"## {title}\n", "| Column | Type | Unit | Meaning |", "|---|---|---|---|", *rows])

    listed = ", ".join(f"`{name}`" for name in declared_schema("qsel.candidates").names)
    parts = [
        "# Tables and columns",
        "Made from `tap_schema/` by `python -m tests.test_docs`. A table has only the columns that its input and its\n"
        "model give. Missing values are null. `runs.<name>` holds every source of a run, and `catalogs.<name>` a\n"
        "published table.",
        "## qsel.candidates",
        f"A row for each run and candidate, with a unique `candidate_id` (`RUN:ROW_ID`). Columns: {listed}.",
        section("qsel.runs", declared_schema("qsel.runs")),
        section("Sources, matches and targets", declared_fields().values()),
    ]
    return "\n\n".join(parts) + "\n"


def test_the_columns_page_is_current():
    assert (ROOT / "docs" / "columns.md").read_text("utf-8") == columns_page(), (
        "run python -m tests.test_docs"
    )


def test_links_lead_somewhere():
    pages = [*ROOT.glob("*.md"), *(ROOT / "docs").glob("*.md")]
    links = [
        (page, link)
        for page in pages
        for link in re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text("utf-8"))
    ]
    assert len(links) > 20
    assert not [(page.name, link) for page, link in links if not (page.parent / link).exists()]


if __name__ == "__main__":
    (ROOT / "docs" / "columns.md").write_text(columns_page(), "utf-8")
