"""The floor: redis-py's LPUSH and BRPOP, with orjson and no acknowledgement."""

import orjson
import redis

from ..workload import JOB, URL, Data, handle

if JOB["system"] == "held":
    client = redis.Redis.from_url(URL, single_connection_client=True, socket_timeout=None)
else:
    client = redis.Redis.from_url(URL)


def publish(data: Data) -> None:
    client.lpush("events", orjson.dumps(data))


def publish_many(events: list[Data]) -> None:
    client.lpush("events", *map(orjson.dumps, events))


def work() -> None:
    while True:
        _, payload = client.brpop(["events"])
        handle(orjson.loads(payload))
