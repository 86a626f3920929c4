"""Starting the real command, and a browser to look at it."""

import html
import re
import shutil
from contextlib import contextmanager, suppress

import httpx
from playwright.sync_api import sync_playwright

from ..support.waiting import free_port, wait_for

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-sync"]


def start_dashboard(project, *arguments, env=None):
    """Returns its address once it answers."""
    port = free_port()
    process = project.start("dashboard", "--port", port, *arguments, env=env)

    def answers():
        assert process.poll() is None, project.log()
        with suppress(httpx.TransportError):
            return httpx.get(f"http://127.0.0.1:{port}/static/icon.svg", trust_env=False)

    wait_for(answers, 30, "the dashboard answers")
    return f"http://127.0.0.1:{port}"


@contextmanager
def chromium():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    assert program, "The dashboard's tests need chromium."
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=QUIET)
        yield browser
        browser.close()


def words(response):
    """A page's text, without its markup."""
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", response.text)).split())


def addresses(response, attribute, containing=""):
    """Where a page's links (href) or forms (action) lead."""
    found = map(html.unescape, re.findall(rf'\b{attribute}="([^"]*)"', response.text))
    return [str(response.url.join(each)) for each in found if containing in each]
