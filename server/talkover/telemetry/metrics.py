"""Call telemetry: Prometheus metrics, log lines and OpenTelemetry spans."""

import logging
import os
import time
from collections import Counter as Counts
from collections.abc import Mapping
from typing import Any

import prometheus_client as prometheus
from prometheus_client import Counter, Gauge, Histogram, multiprocess

from talkover.errors import import_extra
from talkover.session.call_session import CallSession
from talkover.session.events import CallEnded, CallEvent, CallStarted, ErrorReported, TurnMeasured
from talkover.turns.latency import STAGES

log = logging.getLogger(__name__)

MULTIPROCESS_DIRECTORY_VARIABLE = "PROMETHEUS_MULTIPROC_DIR"
LATENCY_BUCKETS_S = 0.025, 0.05, 0.1, 0.2, 0.3, 0.5, 0.75, 1, 1.5, 2, 3, 5, 10
LATENESS_BUCKETS_S = 0.001, 0.002, 0.005, 0.01, 0.02, 0.04, 0.1, 0.2
CALL_COUNTERS = {
    "frames": "Frames sent",
    "frames_late": "Frames sent 20 ms late or more",
    "underruns": "Times that a reply ran out of audio",
    "packets_lost": "Callers' packets that never arrived",
    "drafts": "Replies generated speculatively before the end of a turn",
    "drafts_used": "Drafts that were played",
}


class Metrics:
    """One process's metrics. Spans are exported to `otlp_url`, if it is set."""

    def __init__(self, otlp_url: str | None) -> None:
        self._registry = prometheus.CollectorRegistry()
        options: dict[str, Any] = {"namespace": "talkover", "registry": self._registry}
        gauge_options: dict[str, Any] = options | {"multiprocess_mode": "livesum"}
        self.active_calls = Gauge("active_calls", "Calls in progress", **gauge_options)
        self.capacity = Gauge(
            "call_capacity", "Estimated maximum of concurrent calls", **gauge_options
        )
        self.memory = Gauge(
            "memory_bytes", "Resident memory, including local models", **gauge_options
        )
        self.cpu = Counter("cpu_seconds", "CPU time, including local models", **options)
        self.refused = Counter("calls_refused", "Calls refused by admission control", **options)
        self.task_failures = Counter(
            "background_task_failures", "Failures of background tasks", ["task"], **options
        )
        self.dropped_connections = Counter(
            "connections_dropped",
            "Closed by a timeout or the connection limit",
            ["reason"],
            **options,
        )
        self.frame_lateness = Histogram(
            "frame_lateness_seconds",
            "Lateness of each tick's last frame",
            buckets=LATENESS_BUCKETS_S,
            **options,
        )
        self._started = Counter("calls", "Calls started", ["mode"], **options)
        self._ended = Counter("calls_ended", "Calls ended", ["reason"], **options)
        self._errors = Counter("errors", "Errors reported to callers", ["code"], **options)
        self._reply = Histogram(
            "reply_seconds", "End of speech to reply", buckets=LATENCY_BUCKETS_S, **options
        )
        self._stages = Histogram(
            "stage_seconds",
            "Duration of a reply's stages",
            ["stage"],
            buckets=LATENCY_BUCKETS_S,
            **options,
        )
        self._call_counters = {
            name: Counter(name, description, **options)
            for name, description in CALL_COUNTERS.items()
        }
        self._exported_counts: dict[str, Counts[str]] = {}
        self._tracer_provider = _create_tracer_provider(otlp_url) if otlp_url else None

    def render(self) -> bytes:
        """Return the Prometheus text exposition, summed over all worker processes."""
        if MULTIPROCESS_DIRECTORY_VARIABLE not in os.environ:
            return prometheus.generate_latest(self._registry)
        multiprocess.MultiProcessCollector(registry := prometheus.CollectorRegistry())  # type: ignore[no-untyped-call]
        return prometheus.generate_latest(registry)

    def observe_event(self, session: CallSession, event: CallEvent) -> None:
        """Update the metrics, the log and the traces for an `event` of `session`."""
        match event:
            case CallStarted(conversation_id=conversation_id, mode=mode):
                self._started.labels(mode).inc()
                self._exported_counts[session.id] = Counts()
                fields = {"call_id": session.id, "conversation_id": conversation_id, "mode": mode}
                log.info("Call started", extra=fields)
            case CallEnded(reason):
                self._ended.labels(reason).inc()
                self.export_counts(session)
                self._exported_counts.pop(session.id, None)
                log.info("Call ended", extra={"call_id": session.id, "reason": reason})
            case ErrorReported(code):
                self._errors.labels(code).inc()
            case TurnMeasured(latencies_ms=latencies_ms):
                self._reply.observe(latencies_ms["reply_ms"] / 1000)
                for stage in STAGES:
                    self._stages.labels(stage.removesuffix("_ms")).observe(
                        latencies_ms[stage] / 1000
                    )
                log.debug("Turn", extra={"call_id": session.id, **latencies_ms})
                if self._tracer_provider:
                    self._trace_turn(session, latencies_ms)

    def export_counts(self, session: CallSession) -> None:
        """Export the increase in the `counts` of `session` since the previous export."""
        if (exported := self._exported_counts.get(session.id)) is not None:
            for name, counter in self._call_counters.items():
                if increase := session.counts[name] - exported[name]:
                    counter.inc(increase)
                    exported[name] += increase

    def close(self) -> None:
        """Flush the pending spans. It blocks."""
        if self._tracer_provider:
            self._tracer_provider.shutdown()

    def _trace_turn(self, session: CallSession, latencies_ms: Mapping[str, int]) -> None:
        from opentelemetry.trace import set_span_in_context

        assert self._tracer_provider
        tracer, time_ns = (
            self._tracer_provider.get_tracer("talkover"),
            time.time_ns() - latencies_ms["reply_ms"] * 10**6,
        )
        turn_span = tracer.start_span(
            "turn", start_time=time_ns, attributes={"talkover.call_id": session.id}
        )
        for stage in STAGES:
            span = tracer.start_span(
                stage.removesuffix("_ms"), set_span_in_context(turn_span), start_time=time_ns
            )
            span.end(time_ns := time_ns + latencies_ms[stage] * 10**6)
        turn_span.end(time_ns)


def _create_tracer_provider(url: str) -> Any:
    exporter = import_extra("otel", "opentelemetry.exporter.otlp.proto.http.trace_exporter")
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import TracerProvider, export

    provider = TracerProvider(resource=Resource.create({"service.name": "talkover"}))
    provider.add_span_processor(export.BatchSpanProcessor(exporter.OTLPSpanExporter(url)))
    return provider
