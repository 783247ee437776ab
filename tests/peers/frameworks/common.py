"""Flags, tracing and serving that the agents share. Import it before any framework."""

import argparse
import os

# Nothing may leave the machine.
os.environ.update(
    LITELLM_LOCAL_MODEL_COST_MAP="True",
    LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS="True",
    LITELLM_TELEMETRY="False",
    DO_NOT_TRACK="1",
    FASTMCP_CHECK_FOR_UPDATES="off",
    AGENT_FRAMEWORK_USER_AGENT_DISABLED="true",
    AWS_EC2_METADATA_DISABLED="true",
    NO_GCE_CHECK="true",
    HF_HUB_OFFLINE="1",
    PYDANTIC_AI_NO_BANNER="1",
    ADK_SUPPRESS_A2A_EXPERIMENTAL_FEATURE_WARNINGS="true",
    OPENAI_API_KEY="fake",
)


def flags(name):
    parser = argparse.ArgumentParser()
    parser.add_argument("--port", type=int, required=True)
    parser.add_argument("--model-url", help="as in http://127.0.0.1:23000/v1; without it, the SDK reads its variable")
    parser.add_argument("--otlp", action="store_true", help="send the framework's spans where the environment says")
    parser.add_argument("--name", default=name, help="the agent's, its service's and its model's name")
    parser.add_argument("--delegate", help="an A2A agent to call, in place of the local tool")
    parser.add_argument("--delegate-name", default="researcher", help="what the caller calls it")
    parser.add_argument("--spans", help="write the framework's spans here, as lines of OTLP JSON")
    parser.add_argument("--propagate", action="store_true", help="add OpenTelemetry's ASGI and httpx instrumentation")
    return parser


def trace(args):
    if not (args.spans or args.propagate or args.otlp):
        return
    from opentelemetry import trace as api
    from opentelemetry.exporter.otlp.json.file import FileSpanExporter
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    provider = TracerProvider(resource=Resource.create({"service.name": args.name}))
    if args.spans:
        provider.add_span_processor(BatchSpanProcessor(FileSpanExporter(args.spans), schedule_delay_millis=500))
    if args.otlp:
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter

        provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    api.set_tracer_provider(provider)
    if args.propagate:
        from opentelemetry.instrumentation.httpx import HTTPXClientInstrumentor

        HTTPXClientInstrumentor().instrument()


def serve(app, args):
    import uvicorn

    if args.propagate:
        from opentelemetry.instrumentation.asgi import OpenTelemetryMiddleware

        app = OpenTelemetryMiddleware(app, exclude_spans=["send", "receive"])
    uvicorn.run(app, host="127.0.0.1", port=args.port, log_level="warning")


def lookup(city: str) -> str:
    """Look up a city."""
    return f"{city} is sunny."
