// Drives a model endpoint with the providers' official JavaScript SDKs, and prints the usage that they saw.
// It needs the same models as clients.py.
import assert from "node:assert/strict";
import Anthropic from "@anthropic-ai/sdk";
import { GoogleGenAI } from "@google/genai";
import OpenAI from "openai";

const base = process.argv[2];
const ask = [{ role: "user", content: "Plan a day" }];
const schema = { type: "object", properties: { city: { type: "string" } }, required: ["city"], additionalProperties: false };
const wanted = { city: "Plan a day" };
const seen = { calls: 0, tokens_in: 0, tokens_cached: 0, tokens_out: 0 };
const model = "plain";

function count(read, cached, wrote) {
  seen.calls += 1;
  seen.tokens_in += read;
  seen.tokens_cached += cached ?? 0;
  seen.tokens_out += wrote;
}

const hasSevenWords = (text) => assert.equal(text.trim().split(" ").length, 7);
const openai = new OpenAI({ baseURL: `${base}/v1`, apiKey: "k" });
const anthropic = new Anthropic({ baseURL: base, apiKey: "k" });
const google = new GoogleGenAI({ apiKey: "k", httpOptions: { baseUrl: base } });

for (const streams of [false, true]) {
  const chat = async (keys) => {
    const { choices, usage } = await (streams
      ? openai.chat.completions.stream({ model, ...keys, stream_options: { include_usage: true } }).finalChatCompletion()
      : openai.chat.completions.create({ model, ...keys }));
    count(usage.prompt_tokens, usage.prompt_tokens_details.cached_tokens, usage.completion_tokens);
    return choices[0].message;
  };
  let tools = [{ type: "function", function: { name: "lookup", parameters: schema } }];
  const asked = await chat({ messages: ask, tools });
  assert.deepEqual(JSON.parse(asked.tool_calls[0].function.arguments), wanted);
  const result = { role: "tool", tool_call_id: asked.tool_calls[0].id, content: "Sunny." };
  hasSevenWords((await chat({ messages: [...ask, asked, result], tools })).content);
  const response_format = { type: "json_schema", json_schema: { name: "plan", schema } };
  assert.deepEqual(JSON.parse((await chat({ messages: ask, response_format })).content), wanted);

  const respond = async (keys) => {
    const reply = await (streams
      ? openai.responses.stream({ model, ...keys }).finalResponse()
      : openai.responses.create({ model, ...keys }));
    count(reply.usage.input_tokens, reply.usage.input_tokens_details.cached_tokens, reply.usage.output_tokens);
    return reply;
  };
  tools = [{ type: "function", name: "lookup", parameters: schema }];
  const first = await respond({ input: ask, tools });
  const output = { type: "function_call_output", call_id: first.output[0].call_id, output: "Sunny." };
  hasSevenWords((await respond({ input: [output], previous_response_id: first.id, tools })).output[0].content[0].text);

  const message = async (keys) => {
    const all = { model, max_tokens: 99, ...keys };
    const { content, usage } = await (streams ? anthropic.messages.stream(all).finalMessage() : anthropic.messages.create(all));
    const read = usage.input_tokens + usage.cache_read_input_tokens + usage.cache_creation_input_tokens;
    count(read, usage.cache_read_input_tokens, usage.output_tokens);
    return content;
  };
  tools = [{ name: "lookup", input_schema: schema }];
  const content = await message({ messages: ask, tools });
  assert.deepEqual(content[0].input, wanted);
  const results = { role: "user", content: [{ type: "tool_result", tool_use_id: content[0].id, content: "Sunny." }] };
  hasSevenWords((await message({ messages: [...ask, { role: "assistant", content }, results], tools }))[0].text);
  const output_config = { format: { type: "json_schema", schema } };
  assert.deepEqual(JSON.parse((await message({ messages: ask, output_config }))[0].text), wanted);

  const generate = async (contents, config) => {
    const chunks = [];
    if (streams) {
      for await (const chunk of await google.models.generateContentStream({ model, contents, config })) chunks.push(chunk);
    } else {
      chunks.push(await google.models.generateContent({ model, contents, config }));
    }
    const usage = chunks.at(-1).usageMetadata;
    count(usage.promptTokenCount, usage.cachedContentTokenCount, usage.candidatesTokenCount);
    return chunks.flatMap((chunk) => chunk.candidates[0].content.parts);
  };
  const textOf = (parts) => parts.map((part) => part.text).join("");
  const config = { tools: [{ functionDeclarations: [{ name: "lookup", parametersJsonSchema: schema }] }] };
  const user = { role: "user", parts: [{ text: "Plan a day" }] };
  const parts = await generate([user], config);
  assert.deepEqual(parts[0].functionCall.args, wanted);
  const answer = { role: "user", parts: [{ functionResponse: { name: "lookup", response: {} } }] };
  hasSevenWords(textOf(await generate([user, { role: "model", parts }, answer], config)));
  const structured = { responseMimeType: "application/json", responseJsonSchema: schema };
  assert.deepEqual(JSON.parse(textOf(await generate([user], structured))), wanted);
}

// The second of each pair is over the limit.
const patient = new GoogleGenAI({ apiKey: "k", httpOptions: { baseUrl: base, retryOptions: { attempts: 3 } } });
for (const call of [
  () => openai.chat.completions.create({ model: "limited", messages: ask }),
  () => anthropic.messages.create({ model: "limited", max_tokens: 9, messages: ask }),
  () => patient.models.generateContent({ model: "limited", contents: "Plan" }),
]) {
  await call();
  await call();
}
console.log(JSON.stringify(seen));
