"""Lists a server's tools with the official MCP SDK, of version 1 or 2, calls each, and prints what they said.

Start:  python mcp_client.py URL
"""

import asyncio
import contextlib
import json
import sys

import mcp
from mcp.client.streamable_http import streamable_http_client


@contextlib.asynccontextmanager
async def connect(url):
    if hasattr(mcp, "Client"):
        async with mcp.Client(url) as client:
            yield client
    else:
        async with streamable_http_client(url) as (reader, writer, _), mcp.ClientSession(reader, writer) as session:
            await session.initialize()
            yield session


async def main():
    async with connect(sys.argv[1]) as client:
        names = [tool.name for tool in (await client.list_tools()).tools]
        print(json.dumps({name: (await client.call_tool(name, {"city": "Lisbon"})).content[0].text for name in names}))


asyncio.run(main())
