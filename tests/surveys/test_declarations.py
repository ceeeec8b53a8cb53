"""Users' own surveys and mirrors, and checking declarations against their services."""

import re

import pyarrow as pa
import pytest
from click.testing import CliRunner

from tests.surveys.manual import documented
from tests.surveys.native_tables import SURVEYS, described, made_up, scattered
from vo_qsel.cli.main import main
from vo_qsel.errors import InputError, NotFoundError
from vo_qsel.parallel import in_threads
from vo_qsel.sky.regions import Cone
from vo_qsel.surveys.catalogs import open_catalog
from vo_qsel.surveys.columns.astrometry import pick_astrometry
from vo_qsel.surveys.columns.header import Header
from vo_qsel.surveys.columns.recognise import recognise
from vo_qsel.surveys.declaration import declarations_read_once, load_surveys
from vo_qsel.surveys.outlines import covered_share
from vo_qsel.surveys.roles import ASTROMETRIC_ROLES

FIELD = Cone(150, 2, 0.2)


def test_a_mirror_is_tried_first_and_needs_only_its_address(archives):
    archives.load("2mass", made_up("2mass", [150], [2]))
    archives["ESA"].tables["twomass.psc"] = archives["IRSA"].tables["fp_psc"]
    mirror = documented("like =").replace("https://tap.example.org/tap", archives["ESA"].url)
    (archives.folder / "mirror.toml").write_text(mirror)
    catalog = open_catalog("2mass")
    assert len(catalog.fetch(FIELD)) == 1
    assert catalog.provenance()["service"].startswith("ours (")


def test_a_new_survey_needs_no_code(archives):
    theirs = described({"RAJ2000": [150.0], "DEJ2000": [2.0], "Name": ["a "], "S1.4|Jy": [0.25]})
    archives["ESA"].tables["radio.nvss"] = theirs
    declaration = documented("[nvss]").replace("https://tap.example.org/tap", archives["ESA"].url)
    (archives.folder / "nvss.toml").write_text(declaration)
    expected = [{"ra": 150, "dec": 2, "nvss_id": "a", "nvss_flux": 250}]
    assert open_catalog("nvss").fetch(FIELD).to_pylist() == expected
    assert recognise(theirs).sources.to_pylist() == expected


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[sdss", "Expected ']'"),
        ("format = 2", "newer than this vo-qsel"),
        ("[sdss]\nepock = 2000", "no setting sdss.epock. Did you mean epoch"),
        ("[sdss]\nepoch = 'old'", "sdss.epoch cannot be 'old'.*valid number"),
        ("[sdss]\nfootprint = 'absent.fits'", "absent.fits is none"),
        ("[sdss.services]\nname = 'x'", "double brackets"),
        ("[[sdss.services]]\nname = 'x'\nurl = ''", r"sdss.services\[x\].table is needed"),
        ("[sdss]\ncounterpart_fraction = 1", "counterpart_fraction cannot be 1.*less than 1"),
        ("[sdss.names]\nsdss_id = 'id'", "sdss.names.sdss_id cannot be 'id'"),
        ("[[sdss.services]]\nname = 'VizieR'\nattempts = 0", r"\[VizieR\].attempts cannot be 0"),
        ("[[sdss.services]]\nname = 'VizieR'\nprotocol = 'ftp'", "'tap' or 'skyserver'"),
        ("[[sdss.services]]\nname = 'x'\nlike = 'CDS'", "names none of the services SkyServer, VizieR"),
        ("[[sdss.services]]\nname = 'VizieR'\nurl = 'tap.example.org'", "must start with http"),
        ("[[sdss.services]]\nname = 'VizieR'\ncolumns.psfu = 'u'", "maps 'psfu'"),
        ("[[ps1.services]]\nname = 'MAST'\ncone = 'near({ra})'", "needs {ra}, {dec}"),
        (
            "[[ps1.services]]\nname = 'MAST'\ncone = 'f({ra}, {dec}, {centre}, {radius}, {x})'",
            "needs {ra}, {dec}",
        ),
        ("[[ps1.services]]\nname = 'MAST'\nmax_cone_deg = 0.01", "max_cone_deg"),
        ("[legacy]\ncarries = ['hipparcos']", "carries names 'hipparcos'"),
        ("[ps1]\noutline = 'none.fits'", "the outline must be"),
        ("[desi.known.classes]\nAGN = 'x'", "AGN"),
        ("[desi.known.classes]\nQSO = '('", "unterminated"),
        ("[Nvss]", "lower case"),
        ("[nvss]", r"described under \[nvss.columns\]"),
        ("[nvss]\ncolumns.flux.type = 'float'", "starts with nvss_"),
        ("[nvss]\ncolumns.nvss_flux.type = 'real'", "needs a type"),
    ],
)
def test_a_faulty_declaration_names_its_file_and_its_fault(tmp_path, monkeypatch, text, words):
    monkeypatch.setenv("VO_QSEL_SURVEYS", str(tmp_path))
    (tmp_path / "mine.toml").write_text(text)
    with pytest.raises(InputError, match=f"mine.toml cannot be used: .*{words}"):
        load_surveys()


def test_an_edit_is_seen_at_once_but_not_within_a_run(tmp_path, monkeypatch):
    monkeypatch.setenv("VO_QSEL_SURVEYS", str(tmp_path))
    (tmp_path / "mine.toml").write_text("[sdss]\nepoch = 2001")
    with declarations_read_once():
        (tmp_path / "mine.toml").write_text("[sdss]\nepoch = 2002")
        assert load_surveys()["sdss"].epoch == 2001
        assert list(in_threads(lambda name: load_surveys()[name].epoch, ["sdss"])) == [2001]
    assert load_surveys()["sdss"].epoch == 2002


@pytest.mark.parametrize("role", ASTROMETRIC_ROLES)
def test_each_astrometric_role_that_a_service_may_declare_is_read(role):
    table = pa.table({name: [1.0] for name in ("ra", "dec", "ra_err", "mine")})
    first_of_form = {"pos_err_minor": "pos_err_major", "pos_err_angle": "pos_err_major"}.get(role, role)
    overrides = {"ra": "ra", "dec": "dec", first_of_form: "mine", role: "mine"}
    assert pick_astrometry(Header(table), overrides)[role].name == "mine"


def test_an_unknown_survey_lists_the_known_ones():
    with pytest.raises(NotFoundError, match="Choose from sdss, 2mass, first, wise, gaia"):
        open_catalog("twomass")


def test_check_archives_passes_services_that_are_as_declared(archives):
    for survey in SURVEYS:
        archives.load(survey, made_up(survey, *scattered(150, 2, 0.1, 20)))
    result = CliRunner().invoke(main, ["check-archives", *SURVEYS])
    assert (result.exit_code, result.output.splitlines()[-1]) == (0, "23 of 23 services answer as declared.")


def test_check_archives_says_what_differs(archives):
    archives.load("2mass", made_up("2mass", *scattered(150, 2, 0.1, 20)))
    archives.load("fbqs", pa.table({"Emag": [17.0], "S20": [1.0]}))
    irsa = archives["IRSA"]
    irsa.tables["fp_psc"] = irsa.tables["fp_psc"].rename_columns({"jdate": "j_date2"})
    irsa.takes_uploads = False
    del archives["VizieR"].tables['"II/246/out"']

    result = CliRunner().invoke(main, ["check-archives", "2mass", "fbqs"])

    assert result.exit_code == 1
    for words in (
        r"differs 2mass +IRSA", "no column 'jdate' for epoch; the nearest is 'j_date2'", "Set upload = false",
        "A list of positions fails: .*UsageFault",
        r"FAILS +2mass +VizieR.*\n.*Unknown table", "No column for apm_colour.*Emag, S20", "0 of 3 services",
    ):  # fmt: skip
        assert re.search(words, result.output), words
    assert "lacks the declared columns jdate" in fetched("2mass").notes[0]


def fetched(survey):
    catalog = open_catalog(survey)
    catalog.fetch(FIELD)
    return catalog


def test_check_archives_starts_from_a_row_that_meets_the_standing_condition(archives):
    rows = made_up("ps1", [10.0, 150.0], [2.0, 2.0]).append_column("ps1_n_detections", pa.array([1, 30]))
    archives.load("ps1", rows)
    assert "3 of 3 services" in CliRunner().invoke(main, ["check-archives", "ps1"]).output


def test_a_pair_of_surveys_may_have_its_own_radius_and_fraction(tmp_path, monkeypatch):
    monkeypatch.setenv("VO_QSEL_SURVEYS", str(tmp_path))
    (tmp_path / "mine.toml").write_text("[wise.beside]\nps1.match_radius_arcsec = 3")
    wise = load_surveys()["wise"]
    pairs = [wise.beside(primary) for primary in ("sdss", "ps1", "gaia")]
    assert [(each.match_radius_arcsec, each.counterpart_fraction) for each in pairs] == [
        (2, 0.4),
        (3, 0.4),
        (2, 0.6),
    ]


@pytest.mark.parametrize(
    ("centre", "covering"),
    [((150, 2), "sdss ps1 legacy gaia"), ((200, 75), "ps1 legacy gaia"), ((53, -45), "legacy gaia"),
     ((283, 5), "ps1 gaia"), ((250, -45), "gaia")],
)  # fmt: skip
def test_outlines_say_which_surveys_cover_a_field(centre, covering):
    shares = {
        name: covered_share(load_surveys()[name], Cone(*centre, 0.3))
        for name in ("sdss", "ps1", "legacy", "gaia")
    }
    assert shares == {name: float(name in covering) for name in shares}
    assert covered_share(load_surveys()["first"], Cone(*centre, 0.3)) is None
