"""OpenTelemetry spans. A message stores its parent span, so a trace outlives its process."""

import os
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from sagacity.config import ConfigError, TracingConfig
from sagacity.errors import Rejected
from sagacity.extras import needs_extra
from sagacity.model import COMMANDS, EVENT, Address, Message
from sagacity.observability.refusal_texts import code_of
from sagacity.observability.reports import BatchReport, TurnReport, awaited

with needs_extra("otlp", "tracing"):
    from opentelemetry import context, trace
    from opentelemetry.baggage.propagation import W3CBaggagePropagator
    from opentelemetry.propagators.composite import CompositePropagator
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

_W3C = CompositePropagator([TraceContextTextMapPropagator(), W3CBaggagePropagator()])
_HEADERS = "traceparent", "tracestate", "baggage"
_REMEMBERED_REPLAYS = 10_000
_FLUSH_SECONDS = 2.0


def exporting_provider(config: TracingConfig) -> tuple[trace.TracerProvider, Callable[[], None]]:
    """Create a tracer provider that exports over OTLP. Return it and a function that closes it."""
    with needs_extra("otlp", "tracing"):
        exporter = _exporter(config.endpoint)
        from opentelemetry.sdk.resources import Resource
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor

    resource = Resource.create({"service.name": config.service_name} if config.service_name else {})
    provider = TracerProvider(resource=resource, shutdown_on_exit=False)
    provider.add_span_processor(BatchSpanProcessor(exporter))

    def close() -> None:
        # Flush in a thread that can be abandoned: the exporter keeps retrying a collector that is
        # down, and closing the runtime must not wait for that.
        flush = threading.Thread(target=provider.shutdown, name="sagacity-flush", daemon=True)
        flush.start()
        flush.join(_FLUSH_SECONDS)

    return provider, close


def _exporter(endpoint: str | None) -> Any:
    names = "OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "OTEL_EXPORTER_OTLP_PROTOCOL"
    protocol = next(filter(None, (os.environ.get(name, "").strip() for name in names)), "grpc")
    if protocol == "grpc":
        from opentelemetry.exporter.otlp.proto.grpc import trace_exporter as over_grpc

        return over_grpc.OTLPSpanExporter(endpoint=endpoint)
    if protocol != "http/protobuf":
        raise ConfigError(f"{names[1]} takes grpc or http/protobuf, not {protocol!r}")
    from opentelemetry.exporter.otlp.proto.http import trace_exporter as over_http

    # The HTTP exporter does not add the standard path to a URL that it is given.
    if endpoint and not urlsplit(endpoint).path.strip("/"):
        endpoint = f"{endpoint.rstrip('/')}/v1/traces"
    return over_http.OTLPSpanExporter(endpoint=endpoint)


def _stored(parent: context.Context | None) -> str | None:
    """Encode a trace context as a message stores it: the W3C headers' values, one on each line.

    A `parent` of None means the current context.
    """
    carrier: dict[str, str] = {}
    _W3C.inject(carrier, parent)
    return "\n".join(carrier.get(name, "") for name in _HEADERS).rstrip("\n") or None


def _context_of(message: Message) -> context.Context:
    values = (message.trace or "").split("\n")
    carrier = {name: value for name, value in zip(_HEADERS, values, strict=False) if value}
    return _W3C.extract(carrier, context.Context())


@dataclass
class OpenSpan:
    """A span that stays the current span until `token` is passed to `context.detach`."""

    span: trace.Span
    token: Any


@dataclass
class TurnSpan:
    """The spans of one turn, from its start until its batch commits."""

    span: trace.Span
    inside: context.Context
    """The context in which `span` is current, for starting its child spans."""
    handler: OpenSpan
    trace: str | None
    """That context in its stored form, for the turn's events and messages to carry."""


class _Replay(NamedTuple):
    """When an actor's events were replayed, in nanoseconds, and how many there were."""

    began: int
    ended: int
    events: int


class Traces:
    """Creates the spans of turns, jobs, replays and commits."""

    def __init__(
        self,
        provider: trace.TracerProvider,
        public_name: Callable[[str], str],
        kinds: Mapping[str, str],
    ) -> None:
        self._tracer = provider.get_tracer("sagacity")
        self._public_name, self._kinds = public_name, kinds
        # An actor is loaded before its turn's span exists, so its replay is remembered until then.
        self._replays: OrderedDict[Address, _Replay] = OrderedDict()

    def caller_trace(self) -> str | None:
        return _stored(None)

    def replayed(self, address: Address, events: int, seconds: float) -> None:
        now = time.time_ns()
        self._replays[address] = _Replay(now - int(seconds * 1e9), now, events)
        if len(self._replays) > _REMEMBERED_REPLAYS:
            self._replays.popitem(last=False)

    def _start(
        self, verb: str, message: Message, what: str, at: int | None = None
    ) -> context.Context:
        """Start a child of the message's span. Return a context in which that child is current."""
        name, parent = self._public_name(message.component), _context_of(message)
        span = self._tracer.start_span(
            f"{verb} {name.removesuffix('/steps')} {what}",
            parent,
            attributes={
                "sagacity.domain": name,
                "sagacity.root": message.key,
                "sagacity.type": message.type,
                "sagacity.message_id": message.id,
                "sagacity.correlation_id": message.correlation_id,
            },
            start_time=at,
        )
        return trace.set_span_in_context(span, parent)

    def start_turn(self, message: Message) -> TurnSpan:
        replay = self._replays.pop(message.address, None)
        verb = "command" if message.kind in COMMANDS else message.kind
        verb = "saga" if message.kind == EVENT else verb
        inside = self._start(verb, message, message.type, replay.began if replay else None)
        if replay:
            began, ended, events = replay
            self._tracer.start_span(
                "reconstruct", inside, attributes={"sagacity.events": events}, start_time=began
            ).end(ended)
        handler = _enter(
            trace.set_span_in_context(self._tracer.start_span("handle", inside), inside)
        )
        return TurnSpan(trace.get_current_span(inside), inside, handler, _stored(inside))

    def end_turn(self, turn: TurnSpan) -> None:
        self.leave(turn.handler, None)

    def start_job(self, message: Message, step: str | None) -> OpenSpan:
        return _enter(self._start("step" if step else "project", message, step or message.type))

    def leave(self, opened: OpenSpan, error: BaseException | None) -> None:
        context.detach(opened.token)
        _record_error(opened.span, error)
        opened.span.end()

    def not_committed(self, turns: list[TurnReport]) -> None:
        for turn in turns:
            if turn.span is not None:
                turn.span.span.set_attribute("sagacity.result", "repeated")
                turn.span.span.end()

    def committed(self, batch: BatchReport) -> None:
        offset = time.time_ns() - time.perf_counter_ns()
        began, ended = (offset + int(at * 1e9) for at in (batch.write_started, batch.committed))
        for turn in batch.turns:
            if (opened := turn.span) is None:
                continue
            sizes = {"sagacity.events": len(turn.events), "sagacity.batch_size": len(batch.turns)}
            self._tracer.start_span(
                "persist", opened.inside, attributes=sizes, start_time=began
            ).end(ended)
            opened.span.set_attribute("sagacity.result", turn.result)
            if turn.events and self._kinds.get(turn.message.component) == "workflow":
                waits = [" ".join(wait) for wait in map(awaited, turn.events[-32:]) if wait]
                opened.span.set_attribute("sagacity.waiting_for", waits)
            _record_error(opened.span, turn.error)
            opened.span.end(ended)


def _enter(inside: context.Context) -> OpenSpan:
    return OpenSpan(trace.get_current_span(inside), context.attach(inside))


def _record_error(span: trace.Span, error: BaseException | None) -> None:
    """Record a rejection's code, or an error's type, on a span.

    A rejection is an answer, so it does not mark the span as failed. An error's text is left out,
    because it may quote a payload.
    """
    if isinstance(error, Rejected):
        span.set_attribute("sagacity.rejection_code", code_of(error))
    elif error is not None:
        span.set_attribute("error.type", type(error).__name__)
        span.set_status(trace.StatusCode.ERROR)
