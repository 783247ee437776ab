"""A Google ADK agent over A2A.

Start:  python adk_agent.py --port 23001 --model-url http://127.0.0.1:23000/v1     (requirements-adk.txt)
With --delegate URL it calls that agent through an AgentTool, or with --transfer as a sub-agent.
"""

import common

parser = common.flags("adk")
parser.add_argument("--transfer", action="store_true")
args = parser.parse_args()
common.trace(args)

from google.adk.a2a.utils.agent_to_a2a import to_a2a
from google.adk.agents import Agent
from google.adk.agents.remote_a2a_agent import AGENT_CARD_WELL_KNOWN_PATH, RemoteA2aAgent
from google.adk.models.lite_llm import LiteLlm
from google.adk.tools.agent_tool import AgentTool

helpers = {"tools": [common.lookup]}
if args.delegate:
    remote = RemoteA2aAgent(
        args.delegate_name, description="Researches.", agent_card=args.delegate + AGENT_CARD_WELL_KNOWN_PATH
    )
    helpers = {"sub_agents": [remote]} if args.transfer else {"tools": [AgentTool(remote)]}
model = LiteLlm(model=f"openai/{args.name}", api_base=args.model_url)
agent = Agent(name=args.name, description="Plans trips.", instruction="Plan the trip.", model=model, **helpers)
common.serve(to_a2a(agent, host="127.0.0.1", port=args.port), args)
