"""Sending runs to real TOPCAT beside STILTS and pyvo, and the page on a run of two million sources.

Needs root, for the private network in which TOPCAT runs. Give ``send`` or ``page`` to run one half.
"""

import os
import shutil
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
from playwright.sync_api import Page

from benchmarks.harness import VO_QSEL, best_seconds, report, run_process
from tests.samp.desktop import loopback_only, private_desktop
from tests.server.serving import server_process
from tests.server.web.browser import chromium, watched_page
from vo_qsel.io.writing import write_table
from vo_qsel.selection.pipeline import run_selection
from vo_qsel.selection.request import SelectionRequest
from vo_qsel.simulate.sky import simulate_sky
from vo_qsel.sky.regions import Cone
from vo_qsel.store.records import Run
from vo_qsel.store.store import Store

# pyvo's own helper returns before the table has loaded, so this does what a careful user would.
_PYVO_SCRIPT = """
import sys, tempfile
from astropy.table import Table
from pyvo import samp
samp.conf.use_internet = False
client = samp.SAMPIntegratedClient(addr="127.0.0.1")
client.connect()
with tempfile.NamedTemporaryFile(suffix=".vot") as file:
    Table.read(sys.argv[1]).write(file.name, format="votable", overwrite=True)
    for other in client.get_subscribed_clients("table.load.votable"):
        client.ecall_and_wait(other, "table.load.votable", "120", url="file://" + file.name)
client.disconnect()
"""

_IS_DRAWN = """() => {
    const pixels = (id) => document.getElementById(id)?.getContext("2d").getImageData(0, 0, 200, 150).data;
    return ["energy-chart", "sky-plot"].every((id) => pixels(id)?.some(Boolean));
}"""


def simulated_run(store: Store, n_sources: int) -> Run:
    """A simulated square degree or so, repeated along the equator."""
    catalogs = simulate_sky(Cone(0, 0, 0.6), seed=3).write(store.home / "sky")
    patch = run_selection(SelectionRequest(Cone(0, 0, 0.6), catalogs=catalogs, offline=True), store).sources()
    measured = [
        name for name in patch.schema.names if name.startswith(("psf_", "model_", "extinction_", "sdss_"))
    ]
    rows = np.arange(n_sources)
    table = patch.select(["dec", *measured]).take(rows % len(patch))
    ra_deg = (patch["ra"].to_numpy()[rows % len(patch)] + 150 + 1.3 * (rows // len(patch))) % 360
    table = table.append_column("ra", pa.array(ra_deg))
    return run_selection(SelectionRequest(None, offline=True, name=f"n{n_sources}"), store, table=table)


def sending(store: Store) -> None:
    with private_desktop(store.home.parent, shutil.which) as desktop:
        desktop.start("topcat")
        java = ["env", f"JAVA_TOOL_OPTIONS=-Duser.home={desktop.folder}"]  # Without the tests' tuning.
        for n_sources in (1_000, 10_000, 100_000):
            run, fits = simulated_run(store, n_sources), store.home / "run.fits"
            write_table(run.sources(), fits)
            work = f"Send {n_sources:,} rows x {len(run.table.schema)} columns to TOPCAT, whole process"
            commands = {
                "ours": [VO_QSEL, "send", run.name, "--sources"],
                "STILTS, sending FITS": [*java, "stilts", "tpipe", f"in={fits}", "omode=samp", "format=fits"],
                "STILTS, sending VOTable": [*java, "stilts", "tpipe", f"in={fits}", "omode=samp"],
                "astropy and pyvo": [sys.executable, "-c", _PYVO_SCRIPT, fits],
            }
            if n_sources > 10_000:
                del commands["astropy and pyvo"]  # It would take minutes.
            seconds = {
                name: best_seconds(lambda each=each: run_process(each), 2) for name, each in commands.items()
            }
            ours_s = seconds.pop("ours")
            for peer, peer_s in seconds.items():
                report(work, ours_s, peer, peer_s)


def _until_changed(page: Page, selector: str, action: str) -> float:
    """Seconds from a script's action to the frame after the element's text changes, by the browser's clock."""
    script = f"""async (selector) => {{
        const text = () => document.querySelector(selector).textContent;
        const [before, start] = [text(), performance.now()];
        {action};
        while (text() === before) await new Promise(requestAnimationFrame);
        return (performance.now() - start) / 1000;
    }}"""
    return page.evaluate(script, selector)


def paging(store: Store) -> None:
    run = simulated_run(store, 2_000_000)
    slide = "slider.value = {}; slider.dispatchEvent(new Event('input'))"
    steps = {
        "Move the slider": ("#figures", slide.format(0.9)),
        "Move it again": ("#figures", slide.format(0.1)),
        "List all sources": ("#listing", "document.querySelector('[value=all]').click()"),
        "Sort by i, the first time": ("#listing", "document.getElementById('sort-i0').click()"),
        "Go to the last page": ("#listing", "document.getElementById('page-last').click()"),
        "Open a source": ("#source", "document.querySelector('#listing tbody button').click()"),
    }
    with (
        loopback_only(shutil.which),
        server_process(store.home) as server,
        chromium(shutil.which) as browser,
        watched_page(browser) as page,
    ):
        page.goto(server.url)
        time.sleep(10)  # The server warms up as it starts, and readies a process for selections.
        for visit in ("first", "second"):
            start = time.perf_counter()
            page.goto(f"{server.url}/runs/{run.name}")
            page.wait_for_function(_IS_DRAWN, timeout=60_000)
            print(
                f"| Open a run of 2M sources, with its plots, the {visit} time | {time.perf_counter() - start:.2f} s |"
            )
        for work, (selector, action) in steps.items():
            print(f"| {work} | {_until_changed(page, selector, action):.2f} s |", flush=True)


def main() -> None:
    for name, half in {"send": sending, "page": paging}.items():
        if sys.argv[1:] in ([], [name]):
            with tempfile.TemporaryDirectory() as folder:
                os.environ["VO_QSEL_HOME"] = str(Path(folder) / "home")
                half(Store())


if __name__ == "__main__":
    main()
