"""A Microsoft Agent Framework agent over A2A.

Start:  python maf_agent.py --port 23004 --model-url http://127.0.0.1:23000/v1     (requirements-maf.txt)
With --delegate URL it calls that agent through A2AAgent.as_tool().
"""

import common

args = common.flags("maf").parse_args()
common.trace(args)

from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes
from a2a.server.tasks import InMemoryTaskStore
from a2a.types import AgentCapabilities, AgentCard, AgentInterface
from agent_framework.a2a import A2AAgent, A2AExecutor
from agent_framework.observability import enable_instrumentation
from agent_framework.openai import OpenAIChatCompletionClient
from starlette.applications import Starlette

if args.spans or args.otlp:
    enable_instrumentation()
tool = (
    A2AAgent(name=args.delegate_name, description="Researches.", url=args.delegate).as_tool()
    if args.delegate
    else common.lookup
)
client = OpenAIChatCompletionClient(model=args.name, base_url=args.model_url)
agent = client.as_agent(name=args.name, instructions="Plan the trip.", tools=[tool])
card = AgentCard(
    name=args.name,
    description="Plans trips.",
    version="1.0.0",
    skills=[],
    default_input_modes=["text"],
    default_output_modes=["text"],
    capabilities=AgentCapabilities(streaming=True),
    supported_interfaces=[AgentInterface(url=f"http://127.0.0.1:{args.port}/", protocol_binding="JSONRPC")],
)
handler = DefaultRequestHandler(
    agent_executor=A2AExecutor(agent, stream=True), task_store=InMemoryTaskStore(), agent_card=card
)
common.serve(Starlette(routes=[*create_agent_card_routes(card), *create_jsonrpc_routes(handler, "/")]), args)
