"""Real Sentinel and Cluster deployments on loopback."""

import random
import shutil
import socket
import subprocess
import time
from contextlib import suppress
from urllib.parse import quote, urlencode

import redis
from redis.backoff import NoBackoff
from redis.crc import key_slot
from redis.retry import Retry

from .servers import RedisServer
from .waiting import wait_for

# Long enough that a busy machine never looks like a failure.
NEVER_MS = 600_000
SLOTS = 16384


def server_program():
    program = shutil.which("redis-server") or shutil.which("valkey-server")
    assert program, "The tests need redis-server or valkey-server."
    return program


def lasting_port():
    """Below the ports that outgoing connections take, so it is still free for a restart."""
    while True:
        port = random.SystemRandom().randrange(11_000, 32_000)
        with suppress(OSError), socket.socket() as probe:
            probe.bind(("127.0.0.1", port))
            return port


class Node(RedisServer):
    """A server with a configuration file, which Sentinel needs to rewrite."""

    def __init__(self, folder, *lines, port=None, tls=None, password=None, sentinel=False):
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self.port, self._sentinel = folder, port or lasting_port(), sentinel
        self.address = f"127.0.0.1:{self.port}"
        lines = ["bind 127.0.0.1", "logfile redis.log", *lines]
        if tls:
            lines += ["port 0", f"tls-port {self.port}", *tls.server_lines]
        else:
            lines += [f"port {self.port}"]
        if password:
            lines += [f'requirepass "{password}"']
        if not sentinel:
            lines += ['save ""', "repl-diskless-sync-delay 0", f'masterauth "{password or ""}"']
        (folder / "redis.conf").write_text("\n".join(lines) + "\n")
        self.client = redis.Redis(
            "127.0.0.1",
            self.port,
            password=password,
            protocol=2,
            retry=Retry(NoBackoff(), 1),
            ssl=bool(tls),
            **tls.client_options if tls else {},
        )
        self.start()

    def start(self):
        mode = ["--sentinel"] if self._sentinel else []
        self.process = subprocess.Popen([server_program(), "redis.conf", *mode], cwd=self.folder)
        wait_for(self._answers, what="Redis starts")

    def is_primary(self):
        return self.client.info("replication")["role"] == "master"

    def follow(self, primary):
        self.client.replicaof("127.0.0.1", primary.port)
        self.await_following(primary)

    def await_following(self, primary):
        def following():
            info = self.client.info("replication")
            return (info.get("master_port"), info.get("master_link_status")) == (primary.port, "up")

        wait_for(following, 60, "the replica is in step")
        # A primary streams to a new replica only after its first acknowledgement.
        primary.client.execute_command("FUNCTION", "FLUSH")  # a write that needs no slot
        offset = primary.client.info("replication")["master_repl_offset"]

        def acknowledged():
            lines = primary.client.info("replication").values()
            own = (line for line in lines if isinstance(line, dict) and line["port"] == self.port)
            return any(line["state"] == "online" and line["offset"] >= offset for line in own)

        wait_for(acknowledged, 60, "the replica acknowledges")


class Deployment:
    """`primary` fails over to one of its `replicas`."""

    def __init__(self, folder, down_after_ms=NEVER_MS, replicas=1, tls=None, password=None):
        self.folder, self.tls, self.password, self.nodes = folder, tls, password, []
        self._down_after_ms, self._replica_count = down_after_ms, replicas

    def _node(self, *lines, **options):
        options = {"tls": self.tls, "password": self.password} | options
        self.nodes.append(Node(self.folder / f"node-{len(self.nodes)}", *lines, **options))
        return self.nodes[-1]

    def _url(self, kind, seeds, path="", **query):
        login = f":{quote(self.password, safe='')}@" if self.password else ""
        query |= self.tls.client_options if self.tls else {}
        hosts = ",".join(seed.address for seed in seeds)
        scheme = "rediss" if self.tls else "redis"
        return f"{scheme}+{kind}://{login}{hosts}{path}?{urlencode(query)}".rstrip("?")

    def await_election(self):
        """Returns the moment, on the monotonic clock, just before a replica became primary."""
        looks = [time.monotonic()]

        def elected():
            looks.append(time.monotonic())
            return next((node for node in self.replicas if node.is_primary()), None)

        winner = wait_for(elected, 90, "a replica is elected")
        self.replicas = [self.primary if node is winner else node for node in self.replicas]
        self.primary = winner
        return looks[-2]

    def await_copies(self):
        for replica in self.replicas:
            replica.await_following(self.primary)

    def __enter__(self):
        try:
            self._start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for node in self.nodes:
            node.kill()


class Sentinels(Deployment):
    """A primary, its replicas and three sentinels."""

    def __init__(self, *arguments, sentinel_password=None, **options):
        super().__init__(*arguments, **options)
        self._sentinel_password = sentinel_password

    def _start(self):
        self.primary, *self.replicas = (self._node() for _ in range(1 + self._replica_count))
        for replica in self.replicas:
            replica.follow(self.primary)
        # Told of each other, since finding out takes them seconds.
        ids = {lasting_port(): str(number) * 40 for number in (1, 2, 3)}
        self.sentinels = [self._sentinel(port, ids) for port in ids]
        secret = {"sentinel_password": self._sentinel_password} if self._sentinel_password else {}
        self.url = self._url("sentinel", self.sentinels, "/main", **secret)
        self.await_ready()

    def _sentinel(self, port, ids):
        lines = [
            f"myid {ids[port]}",
            f"monitor main 127.0.0.1 {self.primary.port} 2",
            f"down-after-milliseconds main {self._down_after_ms}",
            "failover-timeout main 3000",
            *(f"known-replica main 127.0.0.1 {replica.port}" for replica in self.replicas),
            *(f"known-sentinel main 127.0.0.1 {peer} {ids[peer]}" for peer in ids if peer != port),
            *([f'auth-pass main "{self.password}"'] if self.password else []),
        ]
        lines = [f"sentinel {line}" for line in lines]
        return self._node(*lines, port=port, password=self._sentinel_password, sentinel=True)

    def await_ready(self):
        """Until every sentinel could promote any replica."""

        def ready(sentinel):
            return {replica.port for replica in self.replicas} == {
                each["port"]
                for each in sentinel.client.sentinel_slaves("main")
                if (each["flags"], each["master-link-status"]) == ("slave", "ok")
            }

        self.await_copies()
        wait_for(lambda: all(map(ready, self.sentinels)), 60, "the sentinels know the replica")

    def hand_over(self):
        """A planned failover, as docs/redis.md advises."""
        self.primary.client.execute_command("CLIENT", "PAUSE", 5000, "WRITE")
        self.force_over()

    def force_over(self):
        """Promotes a replica behind the back of a primary that goes on taking writes."""
        self.sentinels[0].client.execute_command("SENTINEL", "FAILOVER", "main")


class Cluster(Deployment):
    """Three primaries. With `replicate`, the one that owns that key gets the replicas."""

    def __init__(self, *arguments, replicate=None, **options):
        super().__init__(*arguments, **options)
        self._replicate = replicate

    def _start(self):
        buses = [lasting_port() for _ in range(3 + self._replica_count * bool(self._replicate))]
        for number, bus in enumerate(buses):
            node = self._node(
                "cluster-enabled yes",
                f"cluster-port {bus}",
                f"cluster-node-timeout {self._down_after_ms}",
                "cluster-replica-validity-factor 0",
                "cluster-allow-replica-migration no",
            )
            node.id = _cluster(node, "MYID").decode()
            _cluster(node, "SET-CONFIG-EPOCH", number + 1)
            if number < 3:
                _cluster(node, "ADDSLOTSRANGE", SLOTS * number // 3, SLOTS * (number + 1) // 3 - 1)
            for other, other_bus in zip(self.nodes[:number], buses, strict=False):
                _cluster(node, "MEET", "127.0.0.1", other.port, other_bus)
        self.shards = self.nodes[:3]
        self._await_agreement()
        if self._replicate:
            self.primary, self.replicas = self.owner(self._replicate), self.nodes[3:]
            for replica in self.replicas:
                _cluster(replica, "REPLICATE", self.primary.id)
            self.await_ready()
        # One seed, and the one that will fail: the rest have to be discovered.
        self.url = self._url("cluster", [self.primary if self._replicate else self.shards[0]])

    def _await_agreement(self):
        def agrees(node):
            info = _cluster(node, "INFO")
            known = f"cluster_known_nodes:{len(self.nodes)}".encode() in info
            return b"state:ok" in info and known and b"handshake" not in _cluster(node, "NODES")

        wait_for(lambda: all(map(agrees, self.nodes)), 60, "the Cluster forms")

    def await_ready(self):
        """Until every node would vote for any replica."""
        self.await_copies()
        self._await_agreement()
        role, count = f"slave {self.primary.id}".encode(), len(self.replicas)
        wait_for(lambda: all(_cluster(n, "NODES").count(role) == count for n in self.nodes), 60)

    def owner(self, key):
        slot = key_slot(key.encode())
        ranges = _cluster(self.nodes[0], "SLOTS")
        (port,) = (primary[1] for first, last, primary, *_ in ranges if first <= slot <= last)
        return next(node for node in self.nodes if node.port == port)

    def hand_over(self):
        """A planned failover, in which the primary pauses writes itself."""
        _cluster(self.replicas[0], "FAILOVER")

    def force_over(self):
        _cluster(self.replicas[0], "FAILOVER", "TAKEOVER")


class Migration:
    """Moves a key's slot to another shard, in the steps of `redis-cli --cluster reshard`."""

    def __init__(self, cluster, key):
        self._shards, self._slot = cluster.shards, key_slot(key.encode())
        self.source = cluster.owner(key)
        self.target = next(shard for shard in cluster.shards if shard is not self.source)
        _cluster(self.target, "SETSLOT", self._slot, "IMPORTING", self.source.id)
        _cluster(self.source, "SETSLOT", self._slot, "MIGRATING", self.target.id)

    def move(self, most):
        if keys := _cluster(self.source, "GETKEYSINSLOT", self._slot, most):
            self.source.client.migrate("127.0.0.1", self.target.port, keys, 0, 30_000)
        return keys

    def finish(self):
        while self.move(100):
            pass
        for shard in dict.fromkeys([self.target, self.source, *self._shards]):
            _cluster(shard, "SETSLOT", self._slot, "NODE", self.target.id)


def _cluster(node, *arguments):
    return node.client.execute_command("CLUSTER", *arguments, NEVER_DECODE=True)
