"""Headless Chromium."""

from contextlib import closing, contextmanager

from playwright.sync_api import sync_playwright

from tests.support.programs import need

_FLAGS = [
    "--disable-gpu",
    "--disable-lcd-text",
    "--disable-quic",
    "--disable-background-networking",
]


@contextmanager
def chromium():
    path = need("chromium", "chromium-browser", "google-chrome")
    with (
        sync_playwright() as playwright,
        closing(playwright.chromium.launch(executable_path=path, args=_FLAGS)) as browser,
    ):
        yield browser
