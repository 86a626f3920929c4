"""The commands need nothing but the URL."""

import json

from ..support.topologies import Cluster


def test_commands_work_through_a_node_that_doesnt_own_the_namespace(tmp_path, new_project):
    with Cluster(tmp_path, password="hunter2") as cluster:
        seed = next(each for each in cluster.shards if each is not cluster.owner("{shop}"))
        project = new_project(f"redis+cluster://:hunter2@{seed.address}", namespace="shop")
        project.write("""
            @app.on("e")
            def refuse(event):
                raise Reject("not wanted")
        """)

        def run(*arguments, check=True):
            done = project.run(*arguments, check=check)
            assert "hunter2" not in done.stdout + done.stderr
            return done.stdout

        run("declare")
        run("publish", "e", '"parcel"')
        assert "parcel" in run("peek", "refuse")
        run("drain", "--max-time", 30, check=False)
        assert "not wanted" in run("dead", "list")
        run("pause", "refuse")
        (handler,) = json.loads(run("status", "--json"))["handlers"]
        assert (handler["dead"], handler["paused"]) == (1, True)
        assert "eviction" in run("doctor", check=False).lower()
