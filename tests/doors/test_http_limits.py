"""What a client can cost the door and the dashboard, with a token or without."""

import socket
import sys
import time
from contextlib import closing, suppress

import psutil
import pytest

from ..support.project import Project
from ..support.waiting import free_port, wait_for
from .conftest import Client, data_in, open_door

START = b"POST /events/a HTTP/1.1\r\nHost: localhost\r\n"
CHUNKED = START + b"Transfer-Encoding: chunked\r\n\r\n"
TOKEN = {"Authorization": "Bearer t"}


@pytest.fixture(scope="module")
def site(tmp_path_factory, redis_server):
    with closing(Project(tmp_path_factory.mktemp("door"), redis_server.url, app="")) as project:
        yield project


@pytest.fixture(scope="module")
def door(site):
    return open_door(site, env={"DISPATCHER_INGEST_TOKEN": "t"})


def connect(server):
    return socket.create_connection(("127.0.0.1", server.port), timeout=30)


def is_cut_off(server, start, repeated):
    """Whether the server hangs up before it has taken 32 MB."""
    with connect(server) as connection:
        try:
            connection.sendall(start)
            for _ in range(512):
                connection.sendall(repeated * (2**16 // len(repeated)))
        except ConnectionError:
            return True
    return False


@pytest.mark.parametrize(
    ("start", "repeated"),
    [
        (b"GET /", b"a"),
        (START + b"X-Long: ", b"a"),
        (START, b"a: b\r\n"),
        (b"", b"\r\n"),
        (CHUNKED + b"1;", b"a"),
        (CHUNKED + b"0\r\n", b"a: b\r\n"),
        (CHUNKED, b"1\r\na\r\n"),
        (b"", b"GET /live HTTP/1.1\r\nHost: a\r\n\r\n"),
    ],
    ids=["url", "header", "headers", "blank", "extension", "trailers", "chunks", "requests"],
)
def test_a_request_without_end_or_token_is_cut_off(site, door, start, repeated):
    assert is_cut_off(door, start, repeated)
    assert door.send("GET", "/live").status == 200 and "Traceback" not in site.log()


def test_the_dashboard_has_the_same_limits(project):
    dashboard = Client(free_port())
    project.start("dashboard", "--port", dashboard.port)
    wait_for(dashboard.is_up, 60)
    assert is_cut_off(dashboard, START + b"X-Long: ", b"a")


def test_large_headers_pass_and_larger_ones_get_431(site, door):
    assert door.post("/events/a", "1", Cookie="a" * 60_000, **TOKEN).status == 202
    refused = door.post("/events/a", "1", Cookie="a" * 100_000, **TOKEN)
    assert refused.status == 431 and "65536 bytes" in refused.json["error"]


def test_a_body_may_come_in_many_small_chunks(site, door):
    lines = iter([b"1\r\n"] + [b"\n"] * 30_000 + [b"2"])
    answer = door.post("/events/a", lines, Content_Type="application/jsonl", **TOKEN)
    assert answer.json["count"] == 2


def test_a_refused_client_can_finish_sending_and_read_why(door):
    assert door.post("/events/a", b" " * 2**24).status == 401


def test_the_token_is_checked_before_the_query_is_read(door):
    assert door.post("/events/a?key=%ff").status == 401


def test_slow_clients_are_cut_off_but_slow_answers_are_not(project, spawn):
    server = Client(free_port())
    (project.folder / "slow.py").write_text(f"""if True:
        import asyncio
        from starlette.requests import Request
        from starlette.responses import Response
        from dispatcher.ingest.http import protocol, serving

        async def app(scope, receive, send):
            if scope["path"] != "/early":
                await Request(scope, receive).body()
                await asyncio.sleep(4)
            await Response("done")(scope, receive, send)

        protocol.HEAD_SECONDS = 2
        listener = serving.listen("127.0.0.1", {server.port})
        serving.serve(app, listener, body_seconds=2, lifespan="off")
    """)
    spawn(sys.executable, "slow.py")
    wait_for(server.is_up, 60)
    body = b" HTTP/1.1\r\nHost: a\r\nContent-Length: 9999\r\n\r\n"
    starts = [b"", b"GET / HTTP/1.1\r\nX: ", b"POST /" + body, b"POST /early" + body]
    with connect(server) as patient, connect(server) as silent:
        patient.sendall(b"GET / HTTP/1.1\r\nHost: a\r\n\r\n")
        dripping = [connect(server) for _ in starts]
        for connection, start in zip(dripping, starts, strict=True):
            connection.sendall(start)

        def all_are_cut_off():
            time.sleep(0.1)
            for connection in list(dripping):
                try:
                    connection.sendall(b"\n" if connection is blank else b"a")
                except ConnectionError:
                    dripping.remove(connection)
                    connection.close()
            return not dripping

        blank = dripping[0]
        wait_for(all_are_cut_off, 30)
        with suppress(ConnectionError):
            assert silent.recv(100) == b""
        assert patient.recv(100).startswith(b"HTTP/1.1 200")


def part(disposition, value=b"1"):
    return b"--b\r\nContent-Disposition: form-data; " + disposition + b"\r\n\r\n" + value + b"\r\n"


@pytest.mark.parametrize(
    "parts",
    [
        part(b'name="' + b";" * 1900) * 500,
        part(b";" * 1900) * 500,
        part(b"name*0=a; name*=b"),
        part(b"name=a") * 1001,
        part(b"name=a", b"\r\n--" * 200_000 + b"\xff"),
        part(b"name=a; filename*=utf-8''a"),
    ],
    ids=["quoted semicolons", "semicolons", "continuations", "fields", "near misses", "file"],
)
def test_an_odd_form_gets_a_quick_400(site, door, parts):
    process, before = psutil.Process(site.processes[0].pid), data_in(site)
    began = process.cpu_times().user
    media = "multipart/form-data; boundary=b"
    assert door.post("/events/a", parts + b"--b--", Content_Type=media, **TOKEN).status == 400
    assert process.cpu_times().user - began < 0.5 and data_in(site) == before


def test_a_cache_buster_is_ignored(door):
    assert door.post("/events/a?_=1893456000123", "1", **TOKEN).status == 202
