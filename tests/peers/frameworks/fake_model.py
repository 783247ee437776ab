"""A fake OpenAI chat-completions endpoint that keeps the true totals.

Start:  python fake_model.py --port 23000 [--capture DIR]     (requirements-fake.txt)
Agents use http://127.0.0.1:23000/v1 as their base URL.

With tools on offer and no tool result yet, it calls one (1,000 tokens in, 40 out).
Otherwise it answers (1,500 in, of which 1,000 cached, and 200 out).
A call takes a lognormal time with a median of 200 ms.

GET  /truth   totals by model name, priced at $3 in, $0.30 cached, $15 out per million
POST /reset   clears them; its JSON body sets the knobs in DEFAULTS
"""

import argparse
import asyncio
import collections
import json
import pathlib
import random
import re
import time
import uuid

from aiohttp import web

DEFAULTS = {"slow": 1.0, "p429": 0.0, "rps": None, "retry_after": 1, "only": None}
knobs, bucket = dict(DEFAULTS), {"level": 0.0, "at": 0.0}
truth = collections.defaultdict(collections.Counter)
WORDS = [f"{word} " for word in ["Lisbon", "is", "best", "seen", "on", "foot", "from", "the", "top", "down"]]


def limited():
    if knobs["rps"]:
        now = time.monotonic()
        bucket["level"] = min(knobs["rps"], bucket["level"] + (now - bucket["at"]) * knobs["rps"])
        bucket["at"] = now
        if bucket["level"] < 1:
            return True
        bucket["level"] -= 1
    return random.random() < knobs["p429"]


def tool_call(body):
    tools = {tool["function"]["name"]: tool["function"] for tool in body.get("tools") or []}
    if not tools or body["messages"][-1]["role"] == "tool":
        return None
    if "a2a_send_message" in tools:  # Strands: the address is in the system prompt.
        url = re.search(r"http://127\.0\.0\.1:[\w/-]+", json.dumps(body["messages"][0]))[0]
        name, arguments = "a2a_send_message", {"message_text": "Write it up", "target_agent_url": url}
    elif "transfer_to_agent" in tools:  # ADK sub-agents
        name, arguments = "transfer_to_agent", {"agent_name": "researcher"}
    else:
        name = next(iter(tools))
        arguments = {key: "Lisbon" for key in tools[name]["parameters"].get("required", [])}
    function = {"name": name, "arguments": json.dumps(arguments)}
    return {"index": 0, "id": f"call_{uuid.uuid4().hex[:12]}", "type": "function", "function": function}


async def completions(request):
    raw = await request.text()
    body = json.loads(raw)
    model = body["model"]
    books = truth[model]
    books["attempts"] += 1
    books["with_traceparent"] += "traceparent" in request.headers
    if args.capture and not (path := args.capture / f"{model}.model-request.txt").exists():
        headers = "".join(f"{key}: {value}\n" for key, value in request.headers.items())
        path.write_text(f"POST {request.path} HTTP/1.1\n{headers}\n{raw}\n")
    hit = knobs["only"] in (None, model)
    if hit and limited():
        books["429s"] += 1
        error = {"message": "Rate limit reached", "type": "requests", "code": "rate_limit_exceeded"}
        return web.json_response({"error": error}, status=429, headers={"Retry-After": str(knobs["retry_after"])})

    call = tool_call(body)
    read, cached, wrote = (1000, 0, 40) if call else (1500, 1000, 200)
    books.update({"calls": 1, "in": read, "cached": cached, "out": wrote})
    usage = {
        "prompt_tokens": read,
        "completion_tokens": wrote,
        "total_tokens": read + wrote,
        "prompt_tokens_details": {"cached_tokens": cached},
    }
    head = {"id": f"chatcmpl-{uuid.uuid4().hex[:12]}", "created": int(time.time()), "model": model}
    finish = "tool_calls" if call else "stop"
    seconds = 0.2 * random.lognormvariate(0, 0.3) * (knobs["slow"] if hit else 1)
    if not body.get("stream"):
        await asyncio.sleep(seconds)
        message = {"role": "assistant", **({"tool_calls": [call]} if call else {"content": "".join(WORDS)})}
        choice = {"index": 0, "message": message, "finish_reason": finish}
        return web.json_response({**head, "object": "chat.completion", "choices": [choice], "usage": usage})

    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})

    async def send(**fields):
        await response.write(f"data: {json.dumps({**head, 'object': 'chat.completion.chunk', **fields})}\n\n".encode())

    await asyncio.sleep(seconds / 2)
    await response.prepare(request)
    deltas = [{"tool_calls": [call]}] if call else [{"content": word} for word in WORDS]
    for delta in deltas:
        await send(choices=[{"index": 0, "delta": {"role": "assistant", **delta}, "finish_reason": None}])
        await asyncio.sleep(seconds / 2 / len(deltas))
    await send(choices=[{"index": 0, "delta": {}, "finish_reason": finish}])
    if (body.get("stream_options") or {}).get("include_usage"):
        await send(choices=[], usage=usage)
    await response.write(b"data: [DONE]\n\n")
    return response


async def totals(_):
    books = {**truth, "total": sum(truth.values(), collections.Counter())}
    usd = lambda b: round(((b["in"] - b["cached"]) * 3 + b["cached"] * 0.3 + b["out"] * 15) / 1e6, 6)
    return web.json_response({name: {**b, "usd": usd(b)} for name, b in books.items()})


async def reset(request):
    truth.clear()
    knobs.update({**DEFAULTS, **json.loads(await request.text() or "{}")})
    return web.json_response(knobs)


parser = argparse.ArgumentParser()
parser.add_argument("--port", type=int, required=True)
parser.add_argument("--capture", type=pathlib.Path, help="save each model name's first request here")
args = parser.parse_args()
app = web.Application()
app.add_routes([web.post("/v1/chat/completions", completions), web.get("/truth", totals), web.post("/reset", reset)])
web.run_app(app, host="127.0.0.1", port=args.port, print=None)
