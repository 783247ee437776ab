"""A pydantic-ai agent over A2A, by fasta2a.

Start:  python pydantic_agent.py --port 23003 --model-url http://127.0.0.1:23000/v1     (requirements-pydantic.txt)
With --mcp URL its tool comes from that MCP server. It doesn't delegate.
"""

import common

parser = common.flags("pydantic")
parser.add_argument("--mcp")
parser.add_argument("--utc", action="store_true", help="give timestamps a zone: a2a-sdk 1.x refuses fasta2a's own")
args = parser.parse_args()
common.trace(args)

from fasta2a.pydantic_ai import agent_to_a2a
from pydantic_ai import Agent
from pydantic_ai.mcp import MCPToolset
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

if args.utc:
    import datetime
    import types

    import fasta2a.storage

    fasta2a.storage.datetime = types.SimpleNamespace(now=lambda: datetime.datetime.now(datetime.UTC))
if args.spans:
    Agent.instrument_all()
model = OpenAIChatModel(args.name, provider=OpenAIProvider(base_url=args.model_url))
tools = {"toolsets": [MCPToolset(args.mcp)]} if args.mcp else {"tools": [common.lookup]}
agent = Agent(model, name=args.name, instructions="Write it up.", **tools)
common.serve(agent_to_a2a(agent, url=f"http://127.0.0.1:{args.port}"), args)
