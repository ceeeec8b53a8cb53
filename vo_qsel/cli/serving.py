"""``vo-qsel serve``."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from vo_qsel.cli.options import pairs_option


@click.command()
@click.option("--host", help="Address to listen on.  [default: 127.0.0.1, this machine only]")
@click.option(
    "--port", type=click.IntRange(0, 65535), help="Port to listen on; 0 takes a free one.  [default: 8080]"
)
@click.option(
    "--config", type=click.Path(path_type=Path), help="A TOML settings file.  [default: $VO_QSEL_CONFIG]"
)
@click.option("--public-url", metavar="URL", help="The address that clients use, when a proxy is in front.")
@pairs_option(
    "--catalog", "catalogs", "SURVEY=FILE_OR_URL", "Where selections take a survey's rows from. Repeatable."
)
@click.option("--offline", is_flag=True, default=None, help="Selections fetch nothing from archives.")
@click.option(
    "--auto-classify",
    is_flag=True,
    default=None,
    help="Classify tables sent by SAMP without waiting for a click.",
)
@click.option(
    "--samp/--no-samp", default=None, help="Join the desktop's SAMP hub.  [default: when on loopback]"
)
def serve(config: Path | None, catalogs: dict[str, str], **options: Any) -> None:
    """Serve the runs: TAP, cone search, selection jobs and the web page."""

    from vo_qsel.server import serving
    from vo_qsel.settings import load_settings

    settings = load_settings(config)
    given = {name: value for name, value in options.items() if value is not None}
    settings = replace(settings, catalogs={**settings.catalogs, **catalogs}, **given)

    def announce(url: str) -> None:
        click.echo(f"Web page     {url}/\nTAP          {url}/tap\nCone search  {url}/scs?")
        if not (settings.is_local or settings.token):
            click.echo(
                "Anyone who can reach it can query. To start selections or delete runs, set VO_QSEL_TOKEN."
            )
        click.echo("Press Ctrl-C to stop.")

    serving.serve(settings, announce)
