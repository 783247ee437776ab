"""Calls an agent with fasta2a's client, which is pydantic-ai's, and prints the states that it saw.

Run:  python pydantic_client.py URL     (requirements-pydantic.txt)
"""

import asyncio
import sys
import uuid

from fasta2a.client import A2AClient


def message():
    return {"role": "user", "parts": [{"text": "Plan a day in Lisbon"}], "message_id": str(uuid.uuid4())}


async def main():
    client = A2AClient(sys.argv[1], fetch_card=True)
    task = (await client.send_message(message()))["result"]["task"]
    fetched = (await client.get_task(task["id"]))["result"]
    events = [event["result"] async for event in client.stream_message(message())]
    print(task["status"]["state"], fetched["status"]["state"], events[-1]["status_update"]["status"]["state"])


asyncio.run(main())
