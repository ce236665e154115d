"""An OpenAI-compatible server with no model, for the faults that a real one cannot be made to show.

It needs only the standard library, so it also runs in an image: there the variable FAULTS names its faults.
Its answers and log-probabilities have the shapes of vLLM's, and follow from a hash of the text so far.
"""

import hashlib
import json
import math
import os
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

_TEXT = """the a harbour lamp ferry rope slowly under bright copper morning carried seven grey über café while
never garden window across quiet river stone letter"""
WORDS = _TEXT.split()
CONTEXT = 4096


def distribution(text, faults):
    """The five likeliest next tokens, with their log-probabilities."""
    seed = hashlib.sha512((text[-200:] + "other" * ("other-model" in faults)).encode()).digest()
    logits = {
        f" {word}": byte / 25 + n / 997 for n, (word, byte) in enumerate(zip(WORDS, seed, strict=False))
    }
    total = math.log(sum(map(math.exp, logits.values())))
    return sorted(((token, logit - total) for token, logit in logits.items()), key=lambda pair: -pair[1])[:5]


def generate(text, body, faults):
    """The steps of the answer, each a piece of text and its distribution; and the reason for its end."""
    steps, answer = [], ""
    for _ in range(body["max_tokens"] + 2 * ("ignores-max-tokens" in faults)):
        top = [("!", -0.1)] if "degenerate" in faults else distribution(text + answer, faults)
        piece = "" if "empty" in faults else top[0][0]
        steps.append((piece, [(top[0][0], None)] if "nan" in faults else top))
        answer += piece
        for stop in body.get("stop", ()):
            if stop in answer and "ignores-stop" not in faults:
                kept = answer[: answer.index(stop) + len(stop) * ("stop-in-text" in faults)]
                return [(kept, top)], "stop"
    return steps, "stop" if "wrong-finish" in faults else "length"


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def do_GET(self):
        faults = self.server.faults
        context = CONTEXT // (2 if "less-context" in faults else 1)
        self.reply(200, {"data": [{"id": self.server.model, "max_model_len": context}]})

    def do_POST(self):
        server, faults, is_chat = self.server, self.server.faults, "chat" in self.path
        data = self.rfile.read(int(self.headers["Content-Length"]))
        try:
            body = json.loads(data)
            text = "".join(f"<{m['content']}>" for m in body["messages"]) if is_chat else body["prompt"] + ""
        except (ValueError, TypeError):
            server.is_broken = "dies-of-bad-request" in faults
            return self.reply(500 if "500-for-bad-request" in faults else 400, {"error": "bad request"})
        refusals = [
            (server.is_broken, 500, "the engine is dead"),
            ("needs-key" in faults and self.headers["Authorization"] != "Bearer open", 401, "no key"),
            (body.get("model") != server.model, 404, "no such model"),
            (is_chat and "no-chat" in faults, 400, "no chat template"),
            ("short-context" in faults and len(text) > 1000, 400, "too long"),
            ("refuses-logprobs" in faults and "logprobs" in body, 400, "logprobs are not supported"),
            ("nan-as-400" in faults and "logprobs" in body, 400, "Out of range float values are not JSON"),
            ("error-in-200" in faults and not body.get("stream"), 200, "out of memory"),
        ]
        for applies, status, message in refusals:
            if applies:
                return self.reply(status, {"error": {"message": message}})
        text += "<assistant>" * (is_chat and "other-template" in faults)
        self.answer(body, self.among_others(text), is_chat)

    def among_others(self, text):
        """The text that the request is answered for."""
        if "mixes" in self.server.faults:
            self.server.last_text = text
            time.sleep(0.03)
            return self.server.last_text
        return text

    def answer(self, body, text, is_chat):
        faults = self.server.faults
        steps, finish = generate(text, body, faults)
        usage = {"prompt_tokens": len(text) // 4 + 1, "completion_tokens": len(steps)}
        if "response_format" in body and "no-json" not in faults:
            steps, finish = [('{"city": "Lisbon"}', [])], "stop"
        if "tools" in body and "no-tools" not in faults:
            return self.call_tool(body)
        time.sleep(self.server.pause * len(steps) * (not body.get("stream")))
        if not body.get("stream"):
            choice = self.choice(steps, body, "message" if is_chat else None)
            return self.reply(200, {"choices": [{**choice, "finish_reason": finish}], "usage": usage})
        steps = steps[:-1] if "stream-drops-token" in faults else steps
        chunks = [{"choices": [self.choice([step], body, "delta" if is_chat else None)]} for step in steps]
        if "error-in-stream" in faults:
            chunks.append({"error": {"message": "out of memory"}})
        if "no-finish" not in faults:
            chunks.append({"choices": [{"delta": {}, "finish_reason": finish}], "usage": usage})
        self.stream(chunks)

    def choice(self, steps, body, field):
        text = "".join(piece for piece, _ in steps)
        choice = {field: {"content": text}} if field else {"text": text}
        if not body.get("logprobs") or "no-logprobs" in self.server.faults:
            return choice
        tops = [top for _, top in steps]
        if field:
            listed = [[{"token": token, "logprob": value} for token, value in top] for top in tops]
            return {**choice, "logprobs": {"content": [{**top[0], "top_logprobs": top} for top in listed]}}
        tokens, values = zip(*(top[0] for top in tops), strict=True)
        return {
            **choice,
            "logprobs": {"tokens": tokens, "token_logprobs": values, "top_logprobs": [*map(dict, tops)]},
        }

    def call_tool(self, body):
        def choice(field, **function):
            return {field: {"tool_calls": [{"index": 0, "function": function}]}}

        if not body.get("stream"):
            whole = choice("message", name="get_weather", arguments='{"city": "Lisbon"}')
            return self.reply(200, {"choices": [{**whole, "finish_reason": "tool_calls"}]})
        parts = [
            choice("delta", name="get_weather", arguments='{"city"'),
            choice("delta", arguments=': "Lisbon"}'),
        ]
        self.stream([{"choices": [part]} for part in [*parts, {"delta": {}, "finish_reason": "tool_calls"}]])

    def reply(self, status, body):
        data = json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def stream(self, chunks):
        faults = self.server.faults
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream; charset=utf-8")
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        for data in [*map(json.dumps, chunks), *["[DONE]"] * ("no-done" not in faults)]:
            time.sleep(self.server.pause)
            event = f"data: {data}\n\n".encode()
            self.wfile.write(b"%x\r\n%s\r\n" % (len(event), event))
        self.close_connection = True
        if "stream-breaks" not in faults:
            self.wfile.write(b"0\r\n\r\n")


class FakeServer(ThreadingHTTPServer):
    def __init__(self, address, faults, pause=0.0):
        super().__init__(address, Handler)
        self.faults, self.is_broken = set(faults), False
        self.model = "renamed" if "renamed" in faults else "fake"
        self.pause = pause * (5 if "slow" in faults else 1)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


if __name__ == "__main__":
    named = os.environ.get("FAULTS", "").split()
    if os.environ.get("CRASH_IF") in named:
        raise SystemExit("no model here")
    FakeServer(("127.0.0.1" if "loopback" in named else "0.0.0.0", 8000), named, pause=0.004).serve_forever()
