import socket
from contextlib import closing

import pytest
import requests
from flask import Flask
from lxml import etree

from tests.server.serving import TOKEN, finished, message, query, rows, serving, submit
from vo_qsel.home import home_folder
from vo_qsel.server.app import create_app, create_blueprint
from vo_qsel.settings import ServiceLimits, Settings

ONE = "SELECT TOP 1 id FROM catalogs.stars"
BEARER = {"Authorization": f"Bearer {TOKEN}"}


@pytest.fixture
def client_of(stocked):
    """Flask's test client, which can claim any address without a connection being made."""
    apps = []

    def make(address="127.0.0.1", **settings):
        apps.append(create_app(Settings(home=stocked, offline=True, **settings)))
        client = apps[-1].test_client()
        client.environ_base["REMOTE_ADDR"] = address
        return client

    yield make
    for app in apps:
        app.extensions["vo_qsel"].close()


def job_ids(response):
    return etree.fromstring(response.data).xpath("//@id")


@pytest.mark.parametrize(
    "host", ["other.example", "localhost.other.example", "192.0.2.1", "[::", "a@localhost"]
)
@pytest.mark.parametrize("path", ["/", "/tap/capabilities", "/runs/ten/candidates.csv"])
def test_a_wrong_host_header_is_refused(url, host, path):
    response = requests.get(url + path, headers={"Host": host})
    assert response.status_code == 400
    # The newest waitress refuses a malformed name before we see it.
    assert "does not answer to the host" in response.text or "Invalid Host header" in response.text


def test_the_hosts_that_a_service_answers_to(client_of):
    exposed = client_of(host="0.0.0.0", allowed_hosts=("QSEL.example",))
    hosts = {"localhost:9": 200, "[::1]:9": 200, "192.0.2.1": 200, "qsel.example": 200, "other.example": 400}
    assert {
        host: exposed.get("/tap/availability", headers={"Host": host}).status_code for host in hosts
    } == hosts
    proxied = client_of(public_url="https://qsel.example/vo")
    assert proxied.get("/vo/tap/availability", headers={"Host": "other.example"}).status_code == 400


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "https://other.example"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
        {"Sec-Fetch-Site": "same-site"},
        {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"},
    ],
)
def test_a_foreign_page_cannot_make_a_local_server_act(url, headers):
    attempts = [
        requests.post(f"{url}/select", {"CONE": "1 1 1"}, headers=headers),
        requests.post(f"{url}/tap/async", headers=headers),
        requests.get(f"{url}/tap/sync", {"QUERY": ONE}, headers=headers),
        requests.get(f"{url}/scs?RA=0&DEC=0&SR=1", headers=headers),
        requests.delete(f"{url}/runs/ten", headers=headers),
    ]
    assert [attempt.status_code for attempt in attempts] == [403] * 5
    assert "A page on another site" in message(attempts[0])


def test_our_own_page_and_a_followed_link_are_let_in(url):
    for headers in ({"Origin": url}, {"Sec-Fetch-Site": "same-origin"}, {"Sec-Fetch-Site": "none"}):
        assert len(rows(query(url, ONE, headers=headers))) == 1
    link = {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}
    download = f"{url}/runs/ten/candidates.csv"
    assert requests.get(download, headers=link).status_code == 200
    assert requests.get(download, headers=link | {"Sec-Fetch-Dest": "script"}).status_code == 403


@pytest.mark.parametrize(
    ("settings", "address", "headers"),
    [
        ({"host": "0.0.0.0"}, "127.0.0.1", {}),
        ({"public_url": "http://localhost"}, "127.0.0.1", {}),
        ({}, "192.0.2.1", {}),
        ({}, "127.0.0.1", {"X-Forwarded-For": "192.0.2.1"}),
    ],
)
def test_off_loopback_nobody_selects_or_deletes_until_a_token_is_set(client_of, settings, address, headers):
    client = client_of(address, **settings)
    for response in (client.post("/select", headers=headers), client.delete("/runs/x", headers=headers)):
        assert response.status_code == 403
        assert "VO_QSEL_TOKEN" in response.text
    assert client.get("/tap/sync", query_string={"QUERY": ONE}, headers=headers).status_code == 200


def test_the_token_works_as_a_bearer_or_as_a_password(client_of):
    client = client_of("192.0.2.1", host="0.0.0.0", token=TOKEN)
    for wrong in ({}, {"Authorization": "Bearer wröng"}, {"Authorization": "Basic !"}):
        refused = client.post("/select", headers=wrong)
        assert (refused.status_code, refused.www_authenticate.type) == (401, "basic")
    job = client.post("/select", headers=BEARER).location
    assert client.post(f"{job}/phase", data={"PHASE": "RUN"}).status_code == 401
    assert client.delete(job, auth=("anyone", TOKEN)).status_code == 303
    assert client.delete("/runs/absent", headers=BEARER).status_code == 404


def test_nobody_lists_anothers_jobs(client_of):
    client = client_of("192.0.2.1", host="0.0.0.0", token=TOKEN)
    anonymous, operators = (
        client.post("/tap/async").location,
        client.post("/tap/async", headers=BEARER).location,
    )
    assert job_ids(client.get("/tap/async")) == []
    assert job_ids(client.get("/tap/async", headers=BEARER)) == [operators.rpartition("/")[2]]
    assert client.get(anonymous).status_code == 200


def test_one_client_cannot_take_all_the_jobs(client_of):
    settings = {"host": "0.0.0.0", "limits": ServiceLimits(stored_jobs=8)}
    greedy, other = client_of("192.0.2.1", **settings), client_of("192.0.2.2", **settings)
    answers = [greedy.post("/tap/async") for _ in range(3)]
    assert [answer.status_code for answer in answers] == [303, 303, 429]
    assert "at most 8 in all and 2 a client" in answers[-1].text
    assert other.post("/tap/async").status_code == 303


def test_a_client_cannot_name_a_file_or_an_unlisted_url(url, tmp_path):
    secret = tmp_path / "secret.csv"
    secret.write_text("word\nhidden\n")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        for place in (f"http://127.0.0.1:{listener.getsockname()[1]}/t", secret.as_uri(), str(secret)):
            assert "is refused" in message(query(url, "SELECT * FROM TAP_UPLOAD.t", UPLOAD=f"t,{place}"))
            assert "is refused" in message(requests.post(f"{url}/select", {"UPLOAD": f"table,{place}"}))
            attempts = [
                ({"TABLE": place}, "as a file in the request"),
                ({"MOC": place}, "as a file in the request"),
                ({"CONE": "1 1 0.1", "CATALOG": f"sdss={place}"}, "no parameter 'CATALOG'"),
            ]
            for parameters, expected in attempts:
                job = requests.post(f"{url}/select", parameters | {"PHASE": "RUN"}).url
                assert expected in finished(job)["error"]
            fields = '<RESOURCE><TABLE><FIELD name="w" datatype="char" arraysize="*"/><DATA>'
            documents = [
                f'<!DOCTYPE VOTABLE [<!ENTITY e SYSTEM "{place}">]><VOTABLE>{fields}<TABLEDATA><TR><TD>&e;'
                "</TD></TR></TABLEDATA></DATA></TABLE></RESOURCE></VOTABLE>",
                f'<VOTABLE>{fields}<BINARY><STREAM href="{place}"/></BINARY>'
                "</DATA></TABLE></RESOURCE></VOTABLE>",
            ]
            for document in documents:
                files = {"p": ("t.vot", document)}
                response = query(url, "SELECT * FROM TAP_UPLOAD.t", files, UPLOAD="t,param:p", FORMAT="csv")
                assert (response.status_code, "hidden" in response.text) == (400, False)
        with pytest.raises(BlockingIOError):
            listener.accept()
    assert query(url, f"SELECT * FROM read_csv('{secret}')").status_code == 400


def test_an_uploads_names_are_never_paths(stocked):
    with serving(stocked) as url:
        submit(url, ONE, {"../../part": ("../../name.csv", "x\n1\n")})
        assert [path.name for path in stocked.glob("jobs/files/*/*")] == ["upload-0"]
    assert not [*stocked.parent.rglob("part"), *stocked.parent.rglob("name.csv")]


@pytest.mark.parametrize("path", ["/vo/qsel/tap", "/tap"], ids=["prefix kept", "prefix stripped"])
def test_urls_are_the_public_ones_behind_a_proxy(client_of, path):
    client = client_of(public_url="https://qsel.example/vo/qsel/")
    assert client.post(f"{path}/async").location.startswith("https://qsel.example/vo/qsel/tap/async/")
    urls = etree.fromstring(client.get(f"{path}/capabilities").data).xpath("//accessURL/text()")
    assert len(urls) == 5
    assert all(url.startswith("https://qsel.example/vo/qsel/tap") for url in urls)


def test_the_blueprint_mounts_under_any_prefix_and_leaves_the_site_alone(stocked):
    site = Flask("site")
    site.get("/own")(lambda: "own")
    site.register_blueprint(create_blueprint(Settings(home=stocked)), url_prefix="/deep/down")
    client = site.test_client()
    try:
        job = client.post("/deep/down/tap/async", data={"QUERY": ONE, "PHASE": "RUN"}).location
        assert job.startswith("http://localhost/deep/down/tap/async/")
        assert f"{job}/results/result" in client.get(job, query_string={"WAIT": 30}).text
        assert ">http://localhost/deep/down/tap<" in client.get("/deep/down/tap/capabilities").text
        assert client.get("/own", headers={"Host": "other.example"}).text == "own"
    finally:
        site.extensions["vo_qsel"].close()


def test_a_mounted_service_offers_the_models_of_its_own_home(tmp_path):
    for home, name in ((tmp_path / "own", "kept-here"), (home_folder(), "kept-elsewhere")):
        (home / "models").mkdir(parents=True)
        (home / "models" / f"{name}.qsel").touch()
    site = Flask("site")
    site.register_blueprint(create_blueprint(Settings(home=tmp_path / "own", offline=True)))
    with closing(site.extensions["vo_qsel"]):
        client = site.test_client()
        form = client.get("/").text
        job = client.post(
            "/select", data={"CONE": "1 2 0.1", "MODEL": "kept-elsewhere", "PHASE": "RUN"}
        ).location
        while "errorSummary" not in (said := client.get(job, query_string={"WAIT": 30}).text):
            assert "COMPLETED" not in said
    assert ("kept-here" in form, "kept-elsewhere" in form) == (True, False)
    assert "The models are: sky, kept-here." in said
