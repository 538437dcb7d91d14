"""A shop that reports through OpenTelemetry's SDK, to where its environment says: `otel_sender.py FIRST COUNT`."""

import sys

from opentelemetry._logs import SeverityNumber
from opentelemetry.exporter.otlp.proto.http._log_exporter import OTLPLogExporter
from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk._logs import LoggerProvider
from opentelemetry.sdk._logs.export import BatchLogRecordProcessor
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.trace import StatusCode


def main(first: int, count: int) -> None:
    resource = Resource.create({"service.name": "shop"})
    traces, logs = TracerProvider(resource=resource), LoggerProvider(resource=resource)
    traces.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    logs.add_log_record_processor(BatchLogRecordProcessor(OTLPLogExporter()))
    metrics = MeterProvider([PeriodicExportingMetricReader(OTLPMetricExporter())], resource, shutdown_on_exit=False)
    tracer, logger = traces.get_tracer("shop"), logs.get_logger("shop")
    length = metrics.get_meter("shop").create_gauge("queue.length")
    for number in range(first, first + count):
        with tracer.start_as_current_span("checkout") as root:
            with tracer.start_as_current_span("charge") as inner:
                logger.emit(body=f"card {number} declined", severity_number=SeverityNumber.ERROR)
                inner.set_status(StatusCode.ERROR)
            root.set_status(StatusCode.ERROR if number % 2 == 0 else StatusCode.OK)
    length.set(2000 if first == 0 else 0, {"messaging.destination.name": "mail"})
    print("sending", flush=True)
    for provider in (logs, traces, metrics):
        provider.force_flush(60_000)


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]))
