from itertools import count

import pytest

from ..support.certificates import Authority
from ..support.topologies import Node


@pytest.fixture(scope="session")
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("authority"))


@pytest.fixture
def new_node(tmp_path, cleanup):
    numbers = count()

    def start(*lines, **options):
        node = Node(tmp_path / f"server-{next(numbers)}", *lines, **options)
        cleanup.callback(node.kill)
        return node

    return start
