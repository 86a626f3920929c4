"""Run both: uvicorn shop:web, and dispatcher subscribe shop:app. Then open /."""

import json
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from uuid import UUID

import httpx
from fastapi import FastAPI
from fastapi.responses import FileResponse, StreamingResponse
from pydantic import BaseModel

from dispatcher import Dispatcher, Event


class Order(BaseModel):
    id: UUID
    sku: str


@asynccontextmanager
async def lifespan() -> AsyncIterator[httpx.AsyncClient]:
    warehouse = os.environ.get("WAREHOUSE_URL", "http://127.0.0.1:8000")
    async with httpx.AsyncClient(base_url=warehouse, trust_env=False) as client:
        yield client


web = FastAPI()
app = Dispatcher("shop", lifespan=lifespan)


@web.post("/orders", status_code=202)
async def place(order: Order) -> dict[str, str]:
    return {"id": await app.apublish("order.placed", order, key=str(order.id))}


@app.on("order.placed")
async def reserve(event: Event[Order]) -> None:
    response = await event.state.get("/stock", params={"sku": event.data.sku})
    stock = response.raise_for_status().json()
    event.emit("order.reserved", stock, key=event.key, durable=False)  # only browsers want it


@web.get("/orders/{order_id}/updates")
async def updates(order_id: UUID) -> StreamingResponse:
    async def stream() -> AsyncIterator[str]:
        async with app.alisten("order.#", key=str(order_id)) as events:
            yield "event: listening\ndata:\n\n"
            async for event in events:
                yield f"data: {json.dumps({'topic': event.topic, 'data': event.data})}\n\n"

    return StreamingResponse(stream(), media_type="text/event-stream")


@web.get("/stock")
async def stock(sku: str) -> dict[str, str]:
    """Plays the warehouse, so that the example needs nothing else."""
    return {"sku": sku, "shelf": "B4"}


@web.get("/")
async def page() -> FileResponse:
    return FileResponse(Path(__file__).with_name("index.html"))
