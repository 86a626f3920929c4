"""A tracer provider can be set once in a process, so each test uses processes of its own."""

import subprocess
import sys

from ..support.project import clean_environment
from ..support.waiting import wait_for
from .conftest import open_door, stored

TRACE, CALLER = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
TRACED = """
    from opentelemetry import trace
    from opentelemetry.sdk.trace import SpanProcessor, TracerProvider

    class Recorder(SpanProcessor):
        def on_end(self, span):
            record({
                "name": span.name,
                "kind": span.kind.name,
                "trace": f"{span.context.trace_id:032x}",
                "id": f"{span.context.span_id:016x}",
                "parent": span.parent and f"{span.parent.span_id:016x}",
                "links": [f"{link.context.span_id:016x}" for link in span.links],
                "failed": not span.status.is_ok,
                **span.attributes,
            })

    provider = TracerProvider()
    provider.add_span_processor(Recorder())
    trace.set_tracer_provider(provider)
    tracer = trace.get_tracer("shop")

    @app.on("order")
    def bill(event):
        with tracer.start_as_current_span("charge"):
            event.emit("billed", headers=event.headers)

    @app.on("billed", attempts=1)
    async def mail(event):
        with tracer.start_as_current_span("smtp"):
            await asyncio.sleep(0)
        raise KeyError

    app.on("item", name="index", batch_size=10)(lambda events: None)
    app.on("quote", name="quote")(lambda event: event.headers["own"])
"""


def run_python(project, code):
    command, environment = [sys.executable, "-c", code], clean_environment()
    return subprocess.check_output(command, cwd=project.folder, env=environment, text=True)


def spans_after(project, *names):
    wait_for(lambda: set(names) <= {span["name"] for span in project.records()})
    return {span["name"]: span for span in project.records()}


def test_the_trace_continues_through_publish_emit_groups_and_requests(project):
    project.write(TRACED)
    project.subscribe()
    event_id = run_python(
        project,
        """from handlers import *
with tracer.start_as_current_span("view"):
    print(asyncio.run(app.apublish("order")), end="")
    app.publish_many("item", [1, 2])
    assert app.request("quote", headers={"own": "kept"}, timeout=20) == "kept"
""",
    )
    spans = spans_after(project, "process order", "process billed", "process item", "process quote")
    chain = ["view", "send order", "process order", "charge", "create billed", "process billed"]
    chain = [spans[name] for name in [*chain, "smtp"]]
    assert [span["parent"] for span in chain[1:]] == [span["id"] for span in chain[:-1]]
    assert len({span["trace"] for span in chain}) == 1
    send, process = chain[1:3]
    assert (send["kind"], process["kind"], process["links"]) == (
        "PRODUCER",
        "CONSUMER",
        [send["id"]],
    )
    assert send["messaging.message.id"] == process["messaging.message.id"] == event_id
    assert process["messaging.consumer.group.name"] == "shop.bill"
    assert (send["messaging.operation.type"], send["messaging.destination.name"]) == (
        "send",
        "order",
    )
    assert not process["failed"] and chain[5]["failed"] and chain[5]["error.type"] == "KeyError"
    assert spans["process quote"]["parent"] == spans["send quote"]["id"]
    assert spans["send item"]["messaging.batch.message_count"] == 2
    assert set(spans["process item"]["links"]) == {spans["send item"]["id"]}


def test_the_trace_continues_from_an_http_caller(project):
    project.write(TRACED)
    project.subscribe()
    door = open_door(project)
    door.post("/events/order", traceparent=f"00-{TRACE}-{CALLER}-01")
    assert door.post("/events/item", traceparent="garbage").status == 202
    spans = spans_after(project, "send order", "process order", "process item")
    assert (spans["send order"]["parent"], spans["process order"]["trace"]) == (CALLER, TRACE)


def test_a_door_that_doesnt_trace_passes_the_context_on(project):
    project.configure(app="")
    context = {"traceparent": f"00-{TRACE}-{CALLER}-01", "tracestate": "a=b"}
    open_door(project).post("/events/a", "1", Content_Type="application/x-ndjson", **context)
    assert stored(project)[0]["headers"] == context


def test_without_a_provider_or_opentelemetry_nothing_changes(project):
    publish = "import dispatcher; dispatcher.Dispatcher('shop').publish('a')"
    run_python(project, f"import opentelemetry.trace; {publish}")
    run_python(project, f"import sys; sys.modules['opentelemetry'] = None; {publish}")
    assert [event["headers"] for event in stored(project)] == [0, 0]
