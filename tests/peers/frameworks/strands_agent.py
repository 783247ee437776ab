"""A Strands agent over A2A.

Start:  python strands_agent.py --port 23002 --model-url http://127.0.0.1:23000/v1     (requirements-strands.txt)
With --delegate URL it calls that agent through Strands' A2A client tool.
"""

import common

parser = common.flags("strands")
parser.add_argument("--compliant-streaming", action="store_true", help="stream artifacts, not status messages")
args = parser.parse_args()
common.trace(args)

from strands import Agent, tool
from strands.models.openai import OpenAIModel
from strands.multiagent.a2a import A2AServer
from strands_tools.a2a_client import A2AClientToolProvider

tools = A2AClientToolProvider(known_agent_urls=[args.delegate]).tools if args.delegate else [tool(common.lookup)]
prompt = f"Research, then send your notes to {args.delegate}" if args.delegate else "Research."
model = OpenAIModel(client_args={"base_url": args.model_url}, model_id=args.name)


def make_agent(_context_id):
    return Agent(
        name=args.name, description="Researches.", system_prompt=prompt, model=model, tools=tools, callback_handler=None
    )


server = A2AServer(agent_factory=make_agent, port=args.port, enable_a2a_compliant_streaming=args.compliant_streaming)
common.serve(server.to_starlette_app(), args)
