import threading
from dataclasses import dataclass

from asgiref.sync import sync_to_async
from django.db import connection

from dispatcher import Event
from dispatcher.contrib.django import app

used = []


@dataclass
class Query:
    fail: bool


def life():
    yield "state"


def query():
    connection.cursor().execute("SELECT 1")
    used.append((connection.connection, threading.get_ident()))


@app.on("query", attempts=1)
def blocking(event: Event[Query]):
    query()
    assert event.state == "state" and not event.data.fail


@app.on("query", attempts=1)
async def asynchronous(event: "Event[Query]"):
    await sync_to_async(query)()
    assert not event.data.fail
