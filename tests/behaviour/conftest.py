"""Every test here runs on one server, behind Sentinel and on a Cluster."""

import pytest

from ..support.topologies import Cluster, Sentinels


@pytest.fixture(params=["single", "sentinel", "cluster"])
def project(request, new_project):
    fixture = {"single": "redis_server"}.get(request.param, f"shared_{request.param}")
    return new_project(request.getfixturevalue(fixture).url)


@pytest.fixture(scope="session")
def shared_sentinel(tmp_path_factory):
    with Sentinels(tmp_path_factory.mktemp("sentinel")) as deployment:
        yield deployment


@pytest.fixture(scope="session")
def shared_cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")) as deployment:
        yield deployment
