"""``vo-qsel send``."""

from typing import TYPE_CHECKING

import click

from vo_qsel.errors import SampError

if TYPE_CHECKING:
    from vo_qsel.samp.fetching import RemoteRun
    from vo_qsel.store.records import Run


def send_and_report(run: "Run | RemoteRun", to: str | None = None, *, all_sources: bool = False) -> bool:
    """Send a run to the desktop, and return whether a client took it. If none did, say how else to get it."""
    from vo_qsel.samp.sending import send_run

    try:
        report = send_run(run, to, all_sources=all_sources)
        is_taken, said = bool(report.takers), str(report)
    except SampError as error:
        is_taken, said = False, str(error)
    click.echo(said if is_taken else f"{said}\n{_where_to_download(run, all_sources)}", err=not is_taken)
    return is_taken


def _where_to_download(run: "Run | RemoteRun", all_sources: bool) -> str:
    from vo_qsel.samp.fetching import RemoteRun
    from vo_qsel.settings import load_settings

    if isinstance(run, RemoteRun):
        return f"The table is at {run.url('vot')}"
    settings = load_settings()
    service = settings.public_url.rstrip("/") or f"http://127.0.0.1:{settings.port}"
    url = f"{service}/runs/{run.name}/{'sources' if all_sources else 'candidates'}.vot"
    return f"While vo-qsel serve runs, the table is at {url}"


@click.command()
@click.argument("run")
@click.option("--to", metavar="CLIENT", help="Send to this program only, such as topcat or aladin.")
@click.option("--sources", "all_sources", is_flag=True, help="Send every source, not only the candidates.")
def send(run: str, to: str | None, all_sources: bool) -> None:
    """Send a run's candidates to TOPCAT, Aladin and other SAMP tools.

    RUN is the name of a stored run, or the URL of a run's page or download on a remote service. The URL
    may end in ?min_p=0.9 for another threshold.
    """
    from vo_qsel.samp.fetching import RemoteRun
    from vo_qsel.store.store import Store

    found = RemoteRun.at(run, all_sources=all_sources) if "://" in run else Store().run(run)
    if not send_and_report(found, to, all_sources=all_sources):
        raise SystemExit(1)
