"""Compares `kvscope-cli serve` with llama-server, and with the window's server, through streamed chat completions.

All servers run the same GGUF file and stay up, and the rounds alternate between them. Every request has a question of
its own, so only the template's opening is reused. The window needs a display, and shows its Requests panel.
"""

import argparse
import json
import socket
import subprocess
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from http.client import HTTPConnection
from itertools import count
from pathlib import Path
from statistics import median

from harness import Figures, alternate, engine_options, make_parser, print_table

CONTEXT_TOKENS = 2048  # for each client
LOADING_SECONDS = 120


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def is_ready(port: int) -> bool:
    with suppress(OSError):
        connection = HTTPConnection("127.0.0.1", port)
        connection.request("GET", "/health")
        return connection.getresponse().status == 200
    return False


@contextmanager
def serving(command: Sequence[object]) -> Iterator[int]:
    """Starts a server, and gives its port once the model is loaded."""
    port = free_port()
    words = [str(word) for word in (*command, "--port", port)]
    with subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            deadline = time.monotonic() + LOADING_SECONDS
            while not is_ready(port):
                if process.poll() is not None or time.monotonic() > deadline:
                    raise SystemExit(f"This server did not start: {' '.join(words)}")
                time.sleep(0.2)
            yield port
        finally:
            process.terminate()


def ask(port: int, number: int, options: argparse.Namespace) -> float:
    """Streams one answer to its end, and returns the seconds until its first text."""
    log = " ".join(f"On day {day} the keeper saw {(number + day) * 7 % 23} ships." for day in range(options.sentences))
    body = {
        "messages": [{"role": "user", "content": f"{number}. {log} Tell the story of these days."}],
        "max_tokens": options.tokens,
        "ignore_eos": True,
        "temperature": 0,
        "stream": True,
        "stream_options": {"include_usage": True},
    }
    start = time.perf_counter()
    connection = HTTPConnection("127.0.0.1", port)
    connection.request("POST", "/v1/chat/completions", json.dumps(body), {"Content-Type": "application/json"})
    first_text, last = None, b""
    for line in connection.getresponse():
        if line.startswith(b"data: {"):
            last = line
            if first_text is None and any(choice["delta"].get("content") for choice in json.loads(line[6:])["choices"]):
                first_text = time.perf_counter() - start
    connection.close()
    if first_text is None or json.loads(last[6:])["usage"]["completion_tokens"] != options.tokens:
        raise SystemExit(f"An answer was cut short. Its last event was {last!r}.")
    return first_text


def measure(port: int, clients: int, numbers: Iterator[int], options: argparse.Namespace) -> Figures:
    requests = [next(numbers) for _ in range(clients * options.turns)]
    start = time.perf_counter()
    with ThreadPoolExecutor(clients) as pool:
        waits = list(pool.map(lambda number: ask(port, number, options), requests))
    seconds = time.perf_counter() - start
    return {"tokens/s": len(requests) * options.tokens / seconds, "first token ms": 1000 * median(waits)}


def commands_for(model: Path, options: argparse.Namespace) -> dict[str, list[object]]:
    clients = max(options.clients)
    ours = [*engine_options(options, model), "--ctx", CONTEXT_TOKENS, "--parallel", clients]
    commands: dict[str, list[object]] = {"serve": [options.cli, "serve", *ours]}
    if options.llama_server:
        theirs = ["-m", model, "-t", options.threads, "-c", CONTEXT_TOKENS * clients, "-np", clients]
        commands["llama-server"] = [options.llama_server, *theirs, *options.llama_options.split()]
    if options.window:
        commands["window"] = [options.window, "--serve", *ours]
    return commands


def compare(model: Path, options: argparse.Namespace) -> Iterator[list[str]]:
    with ExitStack() as stack:
        ports = {name: stack.enter_context(serving(words)) for name, words in commands_for(model, options).items()}
        numbers = {name: count(100) for name in ports}  # so that every server gets the same questions
        for name, port in ports.items():
            ask(port, next(numbers[name]), options)
        for clients in options.clients:
            sides = {name: partial(measure, port, clients, numbers[name], options) for name, port in ports.items()}
            results = alternate(f"{model.name}, {clients} clients", options.rounds, sides)
            for name, figures in results.items():
                cells = [f"{value:.1f} ({results['serve'][key] / value:.2f})" for key, value in figures.items()]
                yield [model.name, str(clients), name, *cells]


def main() -> None:
    parser = make_parser(__doc__, threads=2, rounds=5, turns=2, tokens=96, sentences=10)
    parser.add_argument("models", nargs="+", type=Path, help="GGUF files")
    parser.add_argument("--clients", nargs="+", type=int, default=[1, 8])
    parser.add_argument("--llama-server", type=Path)
    parser.add_argument("--llama-options", default="", help="more options for llama-server, as one argument")
    parser.add_argument("--window", type=Path, help="the kvscope program")
    options = parser.parse_args()
    rows = [row for model in options.models for row in compare(model, options)]
    print("In brackets is the figure of `serve`, divided by that of the row.\n")
    print_table(["Model", "Clients", "Server", "Output tokens/s", "Median first token, ms"], rows)


if __name__ == "__main__":
    main()
