// Lists a server's tools with the official MCP SDK, calls each, and prints what they said.
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";

const client = new Client({ name: "test", version: "1" });
await client.connect(new StreamableHTTPClientTransport(new URL(process.argv[2])));
const said = {};
for (const { name } of (await client.listTools()).tools) {
  said[name] = (await client.callTool({ name, arguments: { city: "Lisbon" } })).content[0].text;
}
await client.close();
console.log(JSON.stringify(said));
