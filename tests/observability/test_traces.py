"""OpenTelemetry spans follow a command through all that it causes, across restarts."""

from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from opentelemetry import baggage, context, trace
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2, trace_service_pb2_grpc
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF
from opentelemetry.trace import StatusCode

from sagacity import Runtime, step, workflow
from tests.observability.app import (
    ON_SQLITE_ONLY,
    SECRET,
    Break,
    Hand,
    Note,
    Pass,
    Refuse,
    deal,
    open_runtime,
    settings,
)
from tests.workflows.bodies import Yes, flow


@pytest.fixture
def exported():
    return InMemorySpanExporter()


@pytest.fixture
def provider(exported):
    provider = TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(exported))
    return provider


def paths(exported):
    """Return each span's path of names from its root span, as in "parent > child"."""
    spans = {span.context.span_id: span for span in exported.get_finished_spans()}

    def path(span):
        return f"{path(spans[span.parent.span_id])} > {span.name}" if span.parent else span.name

    return {path(span) for span in spans.values()}


def test_a_command_and_all_that_it_causes_lie_under_the_callers_span(store, provider, exported):
    with open_runtime(store, [Hand]) as runtime:
        runtime.ref(Hand, "a").ask(Note())
    with open_runtime(store, tracer_provider=provider) as runtime:
        with provider.get_tracer("host").start_as_current_span("request"):
            runtime.ref(Hand, "a").ask(Pass("b"), correlation_id="visit")
        runtime.drain(20)
    command = "request > command hand Pass"
    assert paths(exported) >= {
        f"{command} > reconstruct",
        f"{command} > handle",
        f"{command} > persist",
        f"{command} > saga relay Passed > command hand Note > project tally Noted",
    }
    spans = {span.name: span for span in exported.get_finished_spans()}
    assert spans["command hand Note"].attributes["sagacity.correlation_id"] == "visit"
    assert spans["command hand Pass"].start_time <= spans["reconstruct"].start_time


def test_a_trace_continues_through_a_stored_message_and_a_restart(store, provider, exported):
    with (
        open_runtime(store, tracer_provider=provider, background=False) as script,
        provider.get_tracer("host").start_as_current_span("request"),
    ):
        script.start(deal, "a")
    assert not any("step" in path for path in paths(exported))
    with open_runtime(store, tracer_provider=provider) as runtime:
        runtime.drain(20)
    assert "request > command deal str > step deal write > command hand Note" in paths(exported)
    assert any(path.endswith("step deal check") for path in paths(exported))
    assert len({span.context.trace_id for span in exported.get_finished_spans()}) == 1


@ON_SQLITE_ONLY
def test_a_failure_is_an_error_a_refusal_is_not_and_neither_shows_text(store, provider, exported):
    with open_runtime(store, attempts=1, tracer_provider=provider) as runtime:
        runtime.ref(Hand, "a").tell(Break())
        runtime.ref(Hand, "a").tell(Refuse("late", SECRET))
        runtime.start(deal, "bad")
        runtime.drain(20)
    spans = {span.name: span for span in exported.get_finished_spans()}
    assert spans["command hand Break"].status.status_code == StatusCode.ERROR
    assert spans["command hand Refuse"].status.is_unset
    assert spans["command hand Refuse"].attributes["sagacity.rejection_code"] == "late"
    assert not any(SECRET in span.to_json() for span in exported.get_finished_spans())


@pytest.mark.parametrize("hook", ["on_start", "on_end"])
@ON_SQLITE_ONLY
def test_a_broken_tracer_fails_no_command_or_step(store, provider, hook):
    provider.add_span_processor(type("Broken", (SpanProcessor,), {hook: lambda *_, **__: 1 / 0})())
    with open_runtime(store, tracer_provider=provider) as runtime:
        runtime.ref(Hand, "a").ask(Pass("b"))
        assert runtime.start(deal, "b").result(20).state == "completed"
        runtime.drain(20)
        assert runtime.ref(Hand, "b").state().notes == 2
        assert not runtime.dead_letters.list()


@ON_SQLITE_ONLY
def test_a_callers_choice_not_to_sample_is_kept(store, provider, exported):
    unsampled = TracerProvider(ALWAYS_OFF, shutdown_on_exit=False).get_tracer("host")
    with open_runtime(store, tracer_provider=provider) as runtime:
        with unsampled.start_as_current_span("request"):
            runtime.ref(Hand, "a").ask(Pass("b"))
        runtime.drain(20)
    assert not exported.get_finished_spans()


@ON_SQLITE_ONLY
def test_spans_reach_an_otlp_receiver_by_the_time_that_the_runtime_is_closed(store, monkeypatch):
    monkeypatch.setattr("sagacity.observability.traces._FLUSH_SECONDS", 60)
    received = []

    class Receiver(trace_service_pb2_grpc.TraceServiceServicer):
        def Export(self, request, context):
            received.extend(request.resource_spans)
            return trace_service_pb2.ExportTraceServiceResponse()

    server = grpc.server(ThreadPoolExecutor(1))
    trace_service_pb2_grpc.add_TraceServiceServicer_to_server(Receiver(), server)
    endpoint = f"http://127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    server.start()
    try:
        config = settings(tracing={"enabled": True, "endpoint": endpoint, "service_name": "poker"})
        with open_runtime(store, [Hand], config=config) as runtime:
            runtime.ref(Hand, "a").ask(Note())
    finally:
        server.stop(5).wait()
    names = {span.name for each in received for scope in each.scope_spans for span in scope.spans}
    assert names == {"command hand Note", "handle", "persist"}
    assert "poker" in str(received[0].resource)


def test_trace_state_and_baggage_reach_a_step_in_a_later_process(sqlite_store, provider):
    def look(step_context) -> list[str]:
        state = trace.get_current_span().get_span_context().trace_state
        return [state["vendor"], baggage.get_baggage("tenant")]

    flow = workflow("flow", [step("look", look)])
    state = trace.TraceState([("vendor", "seven")])
    parent = trace.NonRecordingSpan(trace.SpanContext(1, 1, True, trace.TraceFlags(1), state))
    token = context.attach(baggage.set_baggage("tenant", "a\nb", trace.set_span_in_context(parent)))
    with Runtime([flow], store=sqlite_store, tracer_provider=provider, background=False) as script:
        script.start(flow, None, id="r")
    context.detach(token)

    with Runtime([flow], store=sqlite_store, tracer_provider=provider) as runtime:
        assert runtime.run("r").result(30).results == {"look": ["seven", "a\nb"]}


def test_a_span_a_log_line_and_a_gauge_tell_what_a_run_waits_for(provider, exported, caplog):
    async def body(run):
        await run.receive(Yes)

    caplog.set_level("INFO", "sagacity")
    with Runtime([waits := flow(body)], store=":memory:", tracer_provider=provider) as runtime:
        (wait,) = runtime.start(waits, None).waits()
        sample = runtime.metrics_registry.get_sample_value
        labels = {"workflow": "flow", "kind": "message"}
        assert sample("sagacity_runs_waiting", labels) == 1
        assert sample("sagacity_runs_waiting_since_seconds", labels) == int(wait.since.timestamp())

    found = [span.attributes.get("sagacity.waiting_for") for span in exported.get_finished_spans()]
    assert ("message receive",) in found
    assert "kind='message' step='receive'" in caplog.text
