"""Drives a model endpoint with the providers' official SDKs and LiteLLM, and prints the usage that they saw.

Start:  python clients.py BASE     (requirements.txt)
The endpoint must have the models `plain` (7 tokens out, cached prices) and `limited` (one call at a time, 2 a second).
"""

import collections
import datetime
import enum
import json
import os
import sys

os.environ.update(LITELLM_LOCAL_MODEL_COST_MAP="True", LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS="True")

import anthropic
import litellm
import openai
import pydantic
from google import genai
from google.genai import types

BASE = sys.argv[1]
ASK = [{"role": "user", "content": "Plan a day in Lisbon"}]
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
seen = collections.Counter()


class Pace(enum.Enum):
    SLOW = "slow"
    FAST = "fast"


class Stop(pydantic.BaseModel):
    name: str = pydantic.Field(min_length=3, max_length=12)
    hours: int = pydantic.Field(ge=2, le=9)


class Plan(pydantic.BaseModel):
    day: datetime.date
    pace: Pace
    stops: list[Stop] = pydantic.Field(min_length=2)
    note: str | None


def count(read, cached, wrote):
    seen.update(calls=1, tokens_in=read, tokens_cached=cached or 0, tokens_out=wrote)


def has_seven_words(text):
    assert len(text.split()) == 7, text


def refused(kind, call):
    try:
        call()
    except kind as error:
        return error
    raise AssertionError("it was not refused")


def chat():
    client = openai.OpenAI(base_url=f"{BASE}/v1", api_key="k", _strict_response_validation=True)

    def plain(**keys):
        return client.chat.completions.create(**keys)

    def streamed(**keys):
        with client.chat.completions.stream(stream_options={"include_usage": True}, **keys) as stream:
            return stream.get_final_completion()

    def counted(reply):
        count(reply.usage.prompt_tokens, reply.usage.prompt_tokens_details.cached_tokens, reply.usage.completion_tokens)
        return reply.choices[0]

    function = {"name": "lookup", "strict": True, "parameters": SCHEMA}
    for call in (plain, streamed):
        keys = {"model": "plain", "tools": [{"type": "function", "function": function}]}
        asked = counted(call(messages=ASK, **keys)).message
        assert json.loads(asked.tool_calls[0].function.arguments) == {"city": ASK[0]["content"]}
        result = {"role": "tool", "tool_call_id": asked.tool_calls[0].id, "content": "Sunny."}
        has_seven_words(counted(call(messages=[*ASK, asked.model_dump(), result], **keys)).message.content)
        has_seven_words(counted(call(messages=ASK, tool_choice="none", **keys)).message.content)
    assert counted(client.chat.completions.parse(model="plain", messages=ASK, response_format=Plan)).message.parsed
    assert counted(plain(model="plain", messages=ASK, max_completion_tokens=3)).finish_reason == "length"
    assert {"plain", "limited"} == {model.id for model in client.models.list()}
    refused(openai.NotFoundError, lambda: plain(model="other", messages=ASK))
    refused(openai.BadRequestError, lambda: plain(model="plain", messages=[]))
    lenient = openai.OpenAI(base_url=f"{BASE}/v1", api_key="k")
    vectors = lenient.embeddings.create(model="plain", input=["a", "b"], dimensions=8)
    assert [round(sum(x * x for x in one.embedding), 3) for one in vectors.data] == [1, 1]
    count(vectors.usage.prompt_tokens, 0, 0)


def responses():
    client = openai.OpenAI(base_url=f"{BASE}/v1", api_key="k", _strict_response_validation=True)

    def streamed(**keys):
        with client.responses.stream(**keys) as stream:
            numbers = [event.sequence_number for event in stream]
            assert numbers == list(range(len(numbers)))
            return stream.get_final_response()

    def counted(reply):
        count(reply.usage.input_tokens, reply.usage.input_tokens_details.cached_tokens, reply.usage.output_tokens)
        return reply

    keys = {"model": "plain", "tools": [{"type": "function", "name": "lookup", "parameters": SCHEMA}]}
    for call in (client.responses.create, streamed):
        first = counted(call(input=ASK, **keys))
        result = {"type": "function_call_output", "call_id": first.output[0].call_id, "output": "Sunny."}
        has_seven_words(counted(call(input=[*ASK, first.output[0].model_dump(), result], **keys)).output_text)
        stored = counted(call(input=[result], previous_response_id=first.id, **keys))
        has_seven_words(stored.output_text)
        assert stored.usage.input_tokens > first.usage.input_tokens
    assert counted(client.responses.parse(model="plain", input="Plan", text_format=Plan)).output_parsed


def messages():
    client = anthropic.Anthropic(base_url=BASE, api_key="k", _strict_response_validation=True)

    def streamed(**keys):
        with client.messages.stream(**keys) as stream:
            return stream.get_final_message()

    def counted(reply):
        usage = reply.usage
        read = usage.input_tokens + usage.cache_read_input_tokens + usage.cache_creation_input_tokens
        count(read, usage.cache_read_input_tokens, usage.output_tokens)
        return reply

    keys = {"model": "plain", "max_tokens": 99, "tools": [{"name": "lookup", "input_schema": SCHEMA}]}
    for call in (client.messages.create, streamed):
        asked = counted(call(messages=ASK, **keys)).content[0]
        assert asked.input == {"city": ASK[0]["content"]}
        result = {"role": "user", "content": [{"type": "tool_result", "tool_use_id": asked.id, "content": "Sunny."}]}
        history = [*ASK, {"role": "assistant", "content": [asked.model_dump()]}, result]
        has_seven_words(counted(call(messages=history, **keys)).content[0].text)
    assert counted(client.messages.parse(model="plain", max_tokens=99, messages=ASK, output_format=Plan)).parsed_output
    assert client.messages.count_tokens(model="plain", messages=ASK).input_tokens > 0
    assert len(list(client.models.list())) == 2
    refused(anthropic.NotFoundError, lambda: client.messages.create(model="other", max_tokens=9, messages=ASK))


def gemini():
    client = genai.Client(api_key="k", http_options={"base_url": BASE})

    def counted(reply):
        usage = reply.usage_metadata
        count(usage.prompt_token_count, usage.cached_content_token_count, usage.candidates_token_count)
        return reply

    tool = types.Tool(function_declarations=[types.FunctionDeclaration(name="lookup", parameters=SCHEMA)])
    keys = {"model": "plain", "config": {"tools": [tool]}}
    ask = types.UserContent("Plan a day")
    first = counted(client.models.generate_content(contents=[ask], **keys))
    assert first.function_calls[0].args == {"city": "Plan a day"}
    assert counted(list(client.models.generate_content_stream(contents=[ask], **keys))[-1]).function_calls
    result = types.UserContent(types.Part.from_function_response(name="lookup", response={"sky": "Sunny."}))
    history = [ask, first.candidates[0].content, result]
    has_seven_words(counted(client.models.generate_content(contents=history, **keys)).text)
    chunks = list(client.models.generate_content_stream(contents=history, **keys))
    counted(chunks[-1])
    has_seven_words("".join(chunk.text or "" for chunk in chunks))
    structured = {"response_mime_type": "application/json", "response_schema": Plan}
    assert counted(client.models.generate_content(model="plain", contents="Plan", config=structured)).parsed
    assert client.models.count_tokens(model="plain", contents="Plan").total_tokens > 0
    assert len(list(client.models.list())) == 2
    assert (
        refused(genai.errors.ClientError, lambda: client.models.generate_content(model="x", contents="a")).code == 404
    )


def through_litellm():
    litellm.suppress_debug_info = True
    tools = [{"type": "function", "function": {"name": "lookup", "parameters": SCHEMA}}]
    for provider, base in [("openai", f"{BASE}/v1"), ("anthropic", BASE), ("gemini", f"{BASE}/v1beta")]:
        keys = {"model": f"{provider}/plain", "api_base": base, "api_key": "k", "tools": tools}
        first = litellm.completion(messages=ASK, **keys)
        asked = first.choices[0].message
        history = [*ASK, asked.model_dump(), {"role": "tool", "tool_call_id": asked.tool_calls[0].id, "content": "Sun"}]
        chunks = list(litellm.completion(messages=history, stream=True, stream_options={"include_usage": True}, **keys))
        second = litellm.stream_chunk_builder(chunks)
        has_seven_words(second.choices[0].message.content)
        for usage in (first.usage, chunks[-1].usage):
            count(usage.prompt_tokens, usage.prompt_tokens_details.cached_tokens, usage.completion_tokens)


def retries():
    """Each SDK makes two calls at once, of which the second is over the limit."""
    of_openai = openai.OpenAI(base_url=f"{BASE}/v1", api_key="k")
    of_anthropic = anthropic.Anthropic(base_url=BASE, api_key="k")
    of_google = genai.Client(api_key="k", http_options={"base_url": BASE, "retry_options": {"attempts": 3}})
    for call in [
        lambda: of_openai.chat.completions.create(model="limited", messages=ASK),
        lambda: of_anthropic.messages.create(model="limited", max_tokens=9, messages=ASK),
        lambda: of_google.models.generate_content(model="limited", contents="Plan"),
    ]:
        call()
        call()


for check in (chat, responses, messages, gemini, through_litellm, retries):
    check()
print(json.dumps(seen))
