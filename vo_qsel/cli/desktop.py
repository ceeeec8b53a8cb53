"""``vo-qsel send``."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import click

from vo_qsel.errors import SampError

if TYPE_CHECKING:
    from vo_qsel.samp.sending import Report
    from vo_qsel.store.records import Run


def _reported(sending: Callable[[], "Report"], other_way: str) -> bool:
    """Say who took the table. If nobody did, say why, and how else to get it."""
    try:
        report = sending()
    except SampError as error:
        click.echo(f"{error}\n{other_way}", err=True)
        return False
    click.echo(report if report.takers else f"{report}\n{other_way}", err=not report.takers)
    return bool(report.takers)


def send_and_report(run: "Run", to: str | None = None, *, all_sources: bool = False) -> bool:
    """Send a stored run to the desktop, print what happened, and return whether any client took it."""
    from vo_qsel.samp.sending import send_run
    from vo_qsel.settings import load_settings

    settings = load_settings()
    service = settings.public_url.rstrip("/") or f"http://127.0.0.1:{settings.port}"
    url = f"{service}/runs/{run.name}/{'sources' if all_sources else 'candidates'}.vot"
    return _reported(
        lambda: send_run(run, to, all_sources=all_sources), f"While vo-qsel serve runs, the table is at {url}"
    )


def _send_remote(url: str, to: str | None, all_sources: bool) -> bool:
    from vo_qsel.samp.fetching import RemoteRun
    from vo_qsel.samp.sending import send_parcel

    remote = RemoteRun.at(url, all_sources=all_sources)
    return _reported(lambda: send_parcel(remote.parcel, to), f"The table is at {remote.url('vot')}")


@click.command()
@click.argument("run")
@click.option("--to", metavar="CLIENT", help="Send to this program only, such as topcat or aladin.")
@click.option("--sources", "all_sources", is_flag=True, help="Send every source, not only the candidates.")
def send(run: str, to: str | None, all_sources: bool) -> None:
    """Send a run's candidates to TOPCAT, Aladin and other SAMP tools.

    RUN is the name of a stored run, or the URL of a run's page or download on a remote service. The URL
    may end in ?min_p=0.9 for another threshold.
    """
    if "://" in run:
        taken = _send_remote(run, to, all_sources)
    else:
        from vo_qsel.store.store import Store

        taken = send_and_report(Store().run(run), to, all_sources=all_sources)
    if not taken:
        raise SystemExit(1)


COMMANDS = [send]
