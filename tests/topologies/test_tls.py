"""A private CA and client certificates, on each topology."""

import asyncio
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from dispatcher import ConfigError

from ..support.certificates import Authority
from ..support.topologies import Cluster, Sentinels


@pytest.fixture(params=["single", "sentinel", "cluster"])
def url(request, tmp_path, cleanup, new_node, authority):
    if request.param == "single":
        return f"rediss://{new_node(tls=authority).address}?{authority.query}"
    kind = Sentinels if request.param == "sentinel" else Cluster
    return cleanup.enter_context(kind(tmp_path, tls=authority, password="secret")).url


def test_everything_goes_over_tls_and_a_strangers_server_is_refused(url, new_project, tmp_path):
    project = new_project(url, deadline=10)
    project.write("""
        @app.on("e")
        def note(event):
            record(event.data)
    """)
    project.subscribe()
    large = "x" * 200_000
    with project.app.listen("e", timeout=20) as listener:
        project.app.publish("e", "sync")
        asyncio.run(project.app.apublish("e", large))
        assert [next(listener).data, next(listener).data] == ["sync", large]
    assert sorted(project.await_records(2)) == ["sync", large]

    stranger = Authority(tmp_path / "stranger")
    mistrusting = project.new_app(url=f"{url.partition('?')[0]}?{stranger.query}")
    with pytest.raises(ConfigError, match=r"certificate verify failed.*ssl_ca_certs"):
        mistrusting.publish("e")


def test_the_certificate_must_name_the_host(new_node, new_project, authority):
    url = f"rediss://localhost:{new_node(tls=authority).port}?{authority.query}"
    with pytest.raises(ConfigError, match="not valid for 'localhost'"):
        new_project(url, deadline=10).app.publish("e")


def test_a_missing_client_certificate_is_named(new_node, new_project, authority):
    url = f"rediss://{new_node(tls=authority).address}?ssl_ca_certs={authority.folder}/ca.crt"
    with pytest.raises(ConfigError, match="ssl_certfile"):
        new_project(url, deadline=10).app.publish("e")


def test_certificates_are_found_from_the_projects_folder(new_node, new_project, authority):
    files = "ssl_ca_certs=tls/ca.crt&ssl_certfile=tls/client.crt&ssl_keyfile=tls/client.key"
    project = new_project(f"rediss://{new_node(tls=authority).address}?{files}", deadline=10)
    shutil.copytree(authority.folder, project.folder / "tls")
    project.app.publish("e")
    assert project.operator.status().unrouted == 1


def test_listeners_come_and_go_while_events_stream_in(new_node, new_project, authority):
    app = new_project(f"rediss://{new_node(tls=authority).address}?{authority.query}").app
    with app.listen("e", timeout=20) as steady, ThreadPoolExecutor() as threads:
        publishing = threads.submit(app.publish_many, "e", range(5000))
        for number in range(200):
            app.listen(f"other.n{number}").close()
        publishing.result()
        assert [next(steady).data for _ in range(5000)] == list(range(5000))
        assert steady.gaps == 0
