"""The Flask and FastAPI examples, under gunicorn and uvicorn, and a real browser."""

import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from playwright.sync_api import expect

from ..dashboard.serving import chromium
from ..support.waiting import free_port, wait_for
from .conftest import Client, copy_example, open_door, stored


def test_flask_under_forking_gunicorn(project, spawn):
    copy_example("flask_app", project)
    site = Client(free_port())
    options = ["--preload", "--workers", 2, "--threads", 4, "--bind", f"127.0.0.1:{site.port}"]
    spawn(sys.executable, "-m", "gunicorn", *options, "shop:web", HOME=str(project.folder))
    project.subscribe("shop:app")
    wait_for(site.is_up, 60)

    def donate(number):
        form = "application/x-www-form-urlencoded"
        return site.post("/donations", f"email={number}@example.org", Content_Type=form).json["id"]

    with ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(donate, range(50)))) == 50
    wait_for(lambda: project.log().count("Thank you") == 50)


@pytest.fixture
def page():
    with chromium() as browser:
        yield browser.new_page()


def test_fastapi_updates_a_browser_and_no_page_can_use_the_door(project, spawn, page):
    copy_example("fastapi_app", project)
    project.configure(app="shop:app")
    site = Client(free_port())
    spawn(sys.executable, "-m", "uvicorn", "shop:web", "--port", site.port)
    project.subscribe(env={"WAREHOUSE_URL": site.url})
    door = open_door(project, "--get-topic", "a")
    wait_for(site.is_up, 60)
    page.goto(site.url)
    page.get_by_role("button").click()
    expect(page.locator("li")).to_have_text(["order.placed", "order.reserved"], timeout=30_000)

    with page.expect_response(f"{door.url}/events/a") as posted:
        page.evaluate(
            """async (url) => {
                const quietly = {mode: "no-cors", referrerPolicy: "no-referrer"};
                await fetch(url, {...quietly, method: "POST", body: "1"}).catch(() => {});
                await fetch(url, quietly).catch(() => {});
                await new Promise((onerror) => Object.assign(new Image(), {onerror, src: url}));
            }""",
            f"{door.url}/events/a",
        )
    assert posted.value.status == page.goto(f"{door.url}/events/a").status == 403
    assert stored(project) == []
