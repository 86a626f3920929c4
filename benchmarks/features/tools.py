"""The commands and pages, start-up included."""

import urllib.request
from base64 import b64encode
from collections.abc import Iterator
from contextlib import suppress

from tests.support.waiting import free_port, wait_for

from .rig import Figure, Rig, case, seconds

PASSWORD = "only for this benchmark"
SIGNED_IN = {"Authorization": "Basic " + b64encode(f"any:{PASSWORD}".encode()).decode()}


def best_ms(act: object, tries: int = 3) -> float:
    return min(seconds(act) for _ in range(tries)) * 1000


@case()
def commands(rig: Rig) -> Iterator[Figure]:
    rig.write("for n in range(500): app.on('e' if n else 'bad', name=f'h{n}')(lambda event: None)")
    yield "`declare`, 500 handlers", best_ms(lambda: rig.run("declare")), "ms"
    yield "`drain`, nothing due", best_ms(lambda: rig.run("drain")), "ms"
    rig.subscribe()
    rig.preload(20)
    rig.await_idle()
    for command in (["status"], ["check"], ["why", "h7"], ["history", "h7", "--since", "60d"]):
        yield f"`{command[0]}`, 500 handlers", best_ms(lambda c=command: rig.run(*c)), "ms"

    port = free_port()
    rig.configure(dashboard={"password": PASSWORD})
    rig.start("dashboard", "--port", port)

    def get(path: str) -> bytes | None:
        request = urllib.request.Request(f"http://127.0.0.1:{port}{path}", headers=SIGNED_IN)
        with suppress(ConnectionError, urllib.error.URLError):
            return urllib.request.urlopen(request).read()

    wait_for(lambda: get("/health"))
    for path in ("/", "/handlers/shop.h7", "/dead", "/metrics"):
        assert get(path), path
        yield f"dashboard {path}, 500 handlers", best_ms(lambda p=path: get(p)), "ms"


@case()
def watchdog(rig: Rig) -> Iterator[Figure]:
    rig.write("app.on('e', name='h')(print)")
    rig.config.write_text(rig.config.read_text() + "[dashboard]\nenabled = false\n")
    try:
        yield "`up --detach`", seconds(lambda: rig.run("up", "--detach")) * 1000, "ms"
        yield "a healthy `watchdog` pass", best_ms(lambda: rig.run("watchdog"), 5), "ms"
    finally:
        rig.run("down")
