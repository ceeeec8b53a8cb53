"""Headless Chromium, and pages that fail a test if they log an error."""

from contextlib import contextmanager
from functools import partial

from playwright.sync_api import expect, sync_playwright

_FLAGS = (
    "--disable-gpu --disable-quic --disable-background-networking --disable-component-update --disable-sync"
)


@contextmanager
def chromium(require):
    path = require("chromium")
    expect.set_options(timeout=60_000)
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=path, args=_FLAGS.split())
        try:
            yield browser
        finally:
            browser.close()


@contextmanager
def watched_page(browser, width=1366, height=900, **options):
    """A page with ``errors``, which must be empty by the end. A breach of the security policy is one."""
    with browser.new_context(viewport={"width": width, "height": height}, **options) as context:
        page = context.new_page()
        page.errors = []
        page.on("pageerror", lambda error: page.errors.append(str(error)))
        page.on("console", partial(_note_error, page.errors))
        yield page
        assert page.errors == [], page.errors


def _note_error(errors, entry):
    """On a page that names no icon, such as a bare 404, Chromium asks for one at a moment of its own choosing."""
    if entry.type == "error" and not entry.location["url"].endswith("/favicon.ico"):
        errors.append(entry.text)


def forgive(page, *words):
    """Chromium logs every failed request, even one that the page expects and explains."""
    assert [error for error in page.errors if not any(each in error for each in words)] == []
    page.errors.clear()


def listed_ids(page):
    return page.locator("#listing tbody th").all_inner_texts()


def listed_row_ids(page):
    return page.locator("[data-row-id]").evaluate_all("rows => rows.map(row => Number(row.dataset.rowId))")


def downloaded(page, link_name):
    """The text of the file that a link gives. The menu is opened if the link is in it."""
    link = page.get_by_role("link", name=link_name)
    if not link.is_visible():
        page.get_by_text("Download", exact=True).click()
    with page.expect_download() as download:
        link.click()
    return download.value.path().read_text()


def drag_box(page, plot, left, top, right, bottom):
    """The corners are shares of the plot's canvas."""
    page.wait_for_load_state("networkidle")
    area = page.locator(plot).bounding_box()
    page.mouse.move(area["x"] + left * area["width"], area["y"] + top * area["height"])
    page.mouse.down()
    page.mouse.move(area["x"] + right * area["width"], area["y"] + bottom * area["height"], steps=3)
    page.mouse.up()


def drop(page, files):
    """Drop files on the page, given as their names and texts."""
    script = """files => {
        const dataTransfer = new DataTransfer();
        for (const [name, text] of Object.entries(files)) dataTransfer.items.add(new File([text], name));
        document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true, cancelable: true }));
    }"""
    page.evaluate(script, files)
