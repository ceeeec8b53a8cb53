"""The ``check-archives`` command."""

import click


@click.command("check-archives")
@click.argument("names", metavar="[SURVEY]...", nargs=-1)
def check_archives(names: tuple[str, ...]) -> None:
    """Try each survey's services and say what differs.

    Every declared service is sent each form of query that a selection may need: one row, a small cone, that
    cone in strips and with a magnitude cut, and a list of positions. The exit status is 1 if any service fails or
    differs from its declaration.
    """
    from vo_qsel.parallel import in_threads
    from vo_qsel.surveys.declaration import all_declarations, survey_named
    from vo_qsel.surveys.remote.checking import check_service
    from vo_qsel.surveys.remote.fallbacks import describe_service

    surveys = [survey_named(name) for name in names or all_declarations()]
    pairs = [(survey, service) for survey in surveys for service in survey.services if service.url]
    if not pairs:
        raise click.ClickException("No service is declared with a url, so there is nothing to check.")
    n_sound = 0
    checks = in_threads(lambda pair: check_service(*pair), pairs, len(pairs))
    for (survey, service), (works, differences) in zip(pairs, checks, strict=True):
        word = "FAILS" if not works else "differs" if differences else "ok"
        click.echo(f"{word:8}{survey.name:9} {describe_service(service)}")
        for difference in differences:
            click.echo(f"{'':18}{difference}")
        n_sound += word == "ok"
    click.echo(f"{n_sound} of {len(pairs)} services answer as declared.")
    if n_sound < len(pairs):
        raise SystemExit(1)
