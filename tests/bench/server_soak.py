"""Sends `kvscope-cli serve` a seeded mix of good and bad requests from many threads, and prints its memory over time.

The mix has every route, streamed and not, with disconnects, stalled readers, bad bodies and faults. The script fails if
a good request fails, if a greedy answer differs from the one that the idle server gave, if a bad request gets the wrong
error, or if pages stay in use at the end. It reads the memory from Linux's /proc.
"""

import json
import os
import random
import socket
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from typing import Any

from harness import engine_options, make_parser, print_table

FIXTURE_MODEL = Path(__file__).parents[1] / "fixtures/models/llama"
PATIENCE_SECONDS = 300
ANSWER_TOKENS = 8
QUESTIONS = 24
JSON_HEADERS = {"Content-Type": "application/json"}
CHAT, COMPLETIONS, RESPONSES, MESSAGES = ANSWER_ROUTES = (
    "/v1/chat/completions",
    "/v1/completions",
    "/v1/responses",
    "/v1/messages",
)


class WrongReplyError(Exception):
    pass


def expect(condition: bool, what: object) -> None:
    if not condition:
        raise WrongReplyError(f"{what!r:.300}")


def question(number: int) -> str:
    """Questions share their opening in threes, so that the prefix cache has hits as well as misses."""
    return f"Log {number // 3}: the keeper lit the lamp and counted the ships. What came on day {number}?"


def answer_body(route: str, text: str, tokens: int = ANSWER_TOKENS) -> dict[str, Any]:
    shared = {"model": "soak", "temperature": 0}
    if route == RESPONSES:
        return shared | {"input": text, "max_output_tokens": tokens}
    if route == COMPLETIONS:
        return shared | {"prompt": text, "max_tokens": tokens}
    return shared | {"messages": [{"role": "user", "content": text}], "max_tokens": tokens}


def whole_text(route: str, reply: Any) -> str:
    if route == CHAT:
        return str(reply["choices"][0]["message"]["content"] or "")
    if route == COMPLETIONS:
        return str(reply["choices"][0]["text"])
    blocks = reply["content"] if route == MESSAGES else [part for item in reply["output"] for part in item["content"]]
    return "".join(block.get("text", "") for block in blocks)


def streamed_text(route: str, stream: str) -> str:
    lines = [line.removeprefix("data: ") for line in stream.split("\n") if line.startswith("data: ")]
    if route in (CHAT, COMPLETIONS):
        expect(lines.pop() == "[DONE]", stream[-300:])
        choices = [choice for line in lines for choice in json.loads(line)["choices"]]
        return "".join(choice["delta"].get("content") or "" if route == CHAT else choice["text"] for choice in choices)
    events = [json.loads(line) for line in lines]
    expect(events[-1]["type"] in ("message_stop", "response.completed", "response.incomplete"), events[-1])
    if route == MESSAGES:
        return "".join(event["delta"].get("text", "") for event in events if event["type"] == "content_block_delta")
    return "".join(event["delta"] for event in events if event["type"] == "response.output_text.delta")


@dataclass
class Soak:
    port: int
    expected: dict[tuple[str, int], str]

    def ask(self, path: str, body: object = None, headers: dict[str, str] = JSON_HEADERS) -> tuple[int, str]:
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        with closing(HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE_SECONDS)) as connection:
            connection.request("GET" if data is None else "POST", path, data, headers)
            reply = connection.getresponse()
            return reply.status, reply.read().decode()

    def ask_well(self, path: str, body: object = None) -> str:
        status, text = self.ask(path, body)
        expect(status == 200, (path, status, text))
        return text

    def metric(self, name: str) -> float:
        return next(float(line.split()[-1]) for line in self.ask_well("/metrics").split("\n") if line.startswith(name))

    def answer(self, route: str, number: int, streams: bool) -> str:
        text = self.ask_well(route, answer_body(route, question(number)) | {"stream": streams})
        return streamed_text(route, text) if streams else whole_text(route, json.loads(text))

    def known_answer(self, dice: random.Random) -> None:
        key = dice.choice(ANSWER_ROUTES), dice.randrange(QUESTIONS)
        text = self.answer(*key, streams=dice.random() < 0.5)
        expect(text == self.expected[key], (key, text, self.expected[key]))

    def new_answer(self, dice: random.Random) -> None:
        """A prompt that is never sent again, with sampling, several answers, logprobs or a schema."""
        cases: list[tuple[str, dict[str, Any]]] = [
            (CHAT, {"n": 3, "temperature": 1, "seed": dice.getrandbits(30)}),
            (CHAT, {"logprobs": True, "top_logprobs": 20}),
            (CHAT, {"response_format": {"type": "json_object"}}),
            (COMPLETIONS, {"echo": True, "logprobs": 5}),
        ]
        route, extra = dice.choice(cases)
        reply = json.loads(self.ask_well(route, answer_body(route, question(dice.getrandbits(30))) | extra))
        expect(len(reply["choices"]) == extra.get("n", 1) and reply["usage"]["completion_tokens"] > 0, reply)

    def lookup(self, dice: random.Random) -> None:
        text = question(dice.randrange(QUESTIONS))
        chat = {"model": "soak", "messages": [{"role": "user", "content": text}]}
        path, body, part = dice.choice(
            [
                ("/health", None, "ok"),
                ("/metrics", None, "vllm:num_requests_running"),
                ("/v1/models", None, '"data"'),
                ("/tokenize", {"content": text}, '"tokens"'),
                ("/detokenize", {"tokens": [40, 50, 60]}, '"content"'),
                ("/apply-template", chat, text),
                ("/v1/messages/count_tokens?beta=true", chat, '"input_tokens"'),
            ]
        )
        reply = self.ask_well(path, body)
        expect(part in reply, (path, reply))

    def bad_request(self, dice: random.Random) -> None:
        route = dice.choice(ANSWER_ROUTES)
        good = answer_body(route, question(0))
        encoded = json.dumps(good).encode()
        cases: list[tuple[object, dict[str, str], int]] = [
            (encoded[: dice.randrange(1, len(encoded))], {}, 400),
            (b"\xff" + dice.randbytes(200), {}, 400),
            (b"[" * 100_000, {}, 400),
            (good | {"temperature": "hot"}, {}, 400),
            (answer_body(route, "0 1 " * 10_000), {}, 400),
            (b"", {"Content-Length": str(1 << 40)}, 413),
            (good, {"Content-Type": "text/plain"}, 415),
            (good, {"Origin": "https://page.example"}, 403),
        ]
        body, headers, expected = dice.choice(cases)
        status, text = self.ask(route, body, JSON_HEADERS | headers)
        expect(status == expected and "message" in json.loads(text)["error"], (route, expected, status, text))

    def fault(self, dice: random.Random) -> None:
        body = {"prompt": [5, 6, 10_000_000 + dice.randrange(1000)], "stream": dice.random() < 0.5}
        _, text = self.ask(COMPLETIONS, body)
        expect('"token_out_of_range"' in text, text)

    @contextmanager
    def raw_request(self, route: str, body: object, share: float = 1) -> Iterator[socket.socket]:
        """Sends this share of a request, on a socket that can hold little of the reply."""
        data = json.dumps(body)
        head = f"POST {route} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
        request = f"{head}Content-Length: {len(data)}\r\n\r\n{data}".encode()
        with socket.socket() as client:
            client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2048)
            client.settimeout(PATIENCE_SECONDS)
            client.connect(("127.0.0.1", self.port))
            client.sendall(request[: int(len(request) * share)])
            yield client

    def disconnect(self, dice: random.Random) -> None:
        """Leaves in the middle of the request, in the queue, or in the middle of the answer."""
        route, streams = dice.choice(ANSWER_ROUTES), dice.random() < 0.5
        body = answer_body(route, question(dice.getrandbits(30)), 200) | {"stream": streams}
        share = dice.choice([1, 1, dice.random()])
        with self.raw_request(route, body, share) as client:
            if share == 1 and streams and dice.random() < 0.5:
                client.recv(1024)
            time.sleep(dice.random() * 0.02)

    def stall(self, dice: random.Random) -> None:
        """Reads nothing of a large stream for a while, and then leaves."""
        extra = {"stream": True, "logprobs": 20, "n": 4, "ignore_eos": True}
        with self.raw_request(COMPLETIONS, answer_body(COMPLETIONS, question(0), 200) | extra):
            time.sleep(dice.random())


KINDS: dict[Callable[[Soak, random.Random], None], int] = {
    Soak.known_answer: 45,
    Soak.new_answer: 15,
    Soak.lookup: 12,
    Soak.bad_request: 12,
    Soak.disconnect: 10,
    Soak.fault: 5,
    Soak.stall: 1,
}


@contextmanager
def serving(command: list[object]) -> Iterator[tuple[int, int]]:
    """Gives the server's process id and port. Its logs and captures go to a folder that is then removed."""
    with (
        tempfile.TemporaryDirectory() as state,
        subprocess.Popen(
            [str(word) for word in command],
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | {"XDG_STATE_HOME": state, "KVSCOPE_API_KEY": ""},
        ) as process,
    ):
        try:
            address = process.stdout.readline() if process.stdout else b""
            if not address:
                sys.exit(f"This server did not start: {' '.join(map(str, command))}")
            yield process.pid, int(address.rsplit(b":", 1)[1])
        finally:
            process.terminate()
    if process.returncode != 0:
        sys.exit(f"The server ended with {process.returncode}.")


def process_figures(pid: int) -> list[str]:
    status = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    open_files = len(list(Path(f"/proc/{pid}/fd").iterdir()))
    return [f"{int(status['VmRSS'].split()[0]) / 1024:.1f}", status["Threads"].strip(), str(open_files)]


def pages_in_use_once_idle(soak: Soak) -> float:
    deadline = time.monotonic() + 30
    while soak.metric("vllm:num_requests_running") + soak.metric("vllm:num_requests_waiting") > 0:
        if time.monotonic() > deadline:
            sys.exit("Requests are still under way, though every client has left.")
        time.sleep(0.1)
    return soak.metric("kvscope:kv_pages_used")


def main() -> None:
    parser = make_parser(__doc__, requests=10_000, clients=16, seed=1, threads=1, cache_tokens=8192)
    parser.add_argument("model", nargs="?", default=FIXTURE_MODEL, help="default: the tiny Llama of the tests")
    options = parser.parse_args()
    command = [options.cli, "serve", *engine_options(options, options.model), "--port", 0]
    with serving([*command, "--cache-tokens", options.cache_tokens]) as (pid, port):
        soak = Soak(port, {})
        for key in ((route, number) for route in ANSWER_ROUTES for number in range(QUESTIONS)):
            soak.expected[key] = soak.answer(*key, streams=False)

        def send(number: int) -> tuple[str, bool]:
            dice = random.Random(f"{options.seed} {number}")
            kind = dice.choices(list(KINDS), list(KINDS.values()))[0]
            try:
                kind(soak, dice)
            except (WrongReplyError, OSError, HTTPException, ValueError, LookupError) as error:
                print(f"Request {number}, {kind.__name__}: {type(error).__name__} {error}", file=sys.stderr)
                return kind.__name__, False
            return kind.__name__, True

        outcomes: Counter[tuple[str, bool]] = Counter()
        start = time.monotonic()
        samples = [["0", "0", *process_figures(pid)]]
        with ThreadPoolExecutor(options.clients) as pool:
            for done, outcome in enumerate(pool.map(send, range(options.requests)), 1):
                outcomes[outcome] += 1
                if done % max(1, options.requests // 10) == 0:
                    samples.append([str(done), f"{time.monotonic() - start:.0f}", *process_figures(pid)])
        pages = pages_in_use_once_idle(soak)
        samples.append(["idle", f"{time.monotonic() - start:.0f}", *process_figures(pid)])

    print_table(["Requests", "Seconds", "Resident MiB", "Threads", "Open files"], samples)
    print()
    names = [kind.__name__ for kind in KINDS]
    print_table(
        ["Kind", "As expected", "Wrong"],
        ([name, str(outcomes[name, True]), str(outcomes[name, False])] for name in names),
    )
    print(f"\nPages in use at the end: {pages:.0f}")
    if pages > 0 or any(outcomes[name, False] for name in names):
        sys.exit(1)


if __name__ == "__main__":
    main()
