"""Made-up text tables, untidy in the ways that people's are. A seed always gives the same one."""

import random
from typing import NamedTuple

TITLES = [
    "My quasars",
    "Target list for 2 May",
    "Made on 2 May, by me",
    "Observer: A. Smith",
    "Table 3: candidates; see the text",
    "Candidates",
    "Run 12, night 3",
    "2024-05-02",
    "Radius 5",
]
COMMENTS = [
    "# my list",
    "# made by hand, 2 May",
    "#",
    "# see the notes below",
    "# version 2",
    "# one, two, three",
]
BLANKS = ["", "", "-", "NaN", "null", "--", "?"]
COLUMNS = {
    # The names that it goes by, its unit, and how a cell is made.
    "name": (["name", "Name", "object"], "", lambda draw: f"Q{draw.randrange(999)}"),
    "id": (["id", "N", "objID"], "", lambda draw: str(draw.randrange(10 ** draw.choice([1, 3, 18])))),
    "ra": (["ra", "RA", "RAJ2000", "x"], "deg", lambda draw: f"{draw.uniform(0, 360):.5f}"),
    "dec": (["dec", "Dec", "DEJ2000", "y"], "deg", lambda draw: f"{draw.uniform(-90, 90):.5f}"),
    "time": (["ut", "RA_hms"], "h:m:s", lambda draw: f"{draw.randrange(24):02}:{draw.randrange(60):02}:05.1"),
    "mag": (["i", "mag", "r_mag"], "mag", lambda draw: f"{draw.uniform(15, 22):.1f}"),
    "redshift": (["z", "redshift"], "", lambda draw: draw.choice([f"{draw.uniform(0, 5):.2f}", "unsure"])),
    "class": (["class", "type"], "", lambda draw: draw.choice(["QSO", "star", "galaxy", "s", "d"])),
    "note": (
        ["note", "remarks"],
        "",
        lambda draw: draw.choice(["ok", "faint", "near a star", "red, 2 nights"]),
    ),
}


class Messy(NamedTuple):
    text: str
    names: list[str] | None
    rows: list[list[str]]


def messy_table(seed: int) -> Messy:
    draw = random.Random(seed)
    separator = draw.choice([",", ",", ", ", ";", "\t", "|", " | ", " ", "   "])
    columns = [COLUMNS[key] for key in draw.sample(list(COLUMNS), draw.randint(2, 7))]
    blank_share = draw.choice([0, 0, 0.1, 0.4])
    rows = [
        [
            draw.choice(BLANKS) if place and draw.random() < blank_share else make(draw)
            for place, (_, _, make) in enumerate(columns)
        ]
        for _ in range(draw.choice([1, 2, 3, 5, 20]))
    ]

    def line(cells: list[str]) -> str:
        mark = separator.strip(" ") or " "
        return separator.join(
            f'"{cell}"' if mark in cell or (mark == " " and not cell) else cell for cell in cells
        )

    def sometimes(share: float, *choices: str) -> list[str]:
        return [draw.choice(choices)] if draw.random() < share else []

    empty_row = separator * (len(columns) - 1)
    names = [draw.choice(spellings) for spellings, _, _ in columns]
    lines = sometimes(0.3, *COMMENTS)
    for title in draw.sample(TITLES, draw.choice([0, 0, 1, 2])):
        lines += [draw.choice([title, title, line([title]) + empty_row]), *sometimes(0.3, "", empty_row)]
    lines += [draw.choice(["", "", "", "#", "# "]) + line(names)]
    lines += sometimes(
        0.2,
        *(
            line([form.format(unit) if unit else blank for _, unit, _ in columns])
            for form, blank in [("{}", ""), ("[{}]", "-")]
        ),
    )
    lines += sometimes(0.1, "-" * 30, line(["---"] * len(columns)))
    if draw.random() < 0.1:
        lines, names = sometimes(0.3, *COMMENTS), None
    for row in rows:
        lines += [*sometimes(0.1, "", empty_row, *COMMENTS), line(row)]
    ending = draw.choice(["\n", "\r\n"])
    return Messy(ending.join(lines + sometimes(0.8, "", empty_row)), names, rows)
