"""A headless Chromium that can reach nothing but loopback."""

import shutil

import pytest

NAMES = ("chromium", "chromium-browser", "google-chrome")
FLAGS = (
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
)


def launch(playwright):
    path = next(filter(None, map(shutil.which, NAMES)), None)
    assert path, f"None of {', '.join(NAMES)} is on PATH."
    return playwright.chromium.launch(executable_path=path, args=FLAGS)


def place_of(page, name, chosen=False):
    """Where on the screen the report's plot draws a trial, or its mark as a chosen setting."""
    page.locator("#plot").scroll_into_view_if_needed()
    return page.evaluate(
        """([name, chosen]) => {
            const point = panel().methods
                .flatMap((series) => (chosen ? [series.pick] : series.points))
                .find((each) => each?.name === name);
            const { xaxis, yaxis } = plot._fullLayout, box = plot.getBoundingClientRect();
            return [box.x + xaxis._offset + xaxis.l2p(point.at[0]),
                    box.y + yaxis._offset + yaxis.l2p(point.at[1])];
        }""",
        [name, chosen],
    )


@pytest.fixture(scope="module")
def chromium():
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        browser = launch(playwright)
        yield browser
        browser.close()


@pytest.fixture
def tab(chromium):
    context = chromium.new_context(viewport={"width": 1400, "height": 900})
    context.set_default_timeout(60_000)
    yield context.new_page()
    context.close()
