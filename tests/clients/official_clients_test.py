"""Drives every route of `kvscope-cli serve` with the official clients, which validate each reply against their types.

Usage: KVSCOPE_TEST_MODEL=MODEL python official_clients_test.py PATH/TO/kvscope-cli [unittest's arguments]
"""

import json
import os
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path
from typing import Any, Literal, NoReturn


def skip_all(reason: str) -> NoReturn:
    print(f"SKIP   : official_clients_test {reason}")  # as Qt Test writes it, so that CI lists it with the others
    sys.exit(77)


MODEL = os.environ.get("KVSCOPE_TEST_MODEL") or skip_all("needs the starter model in KVSCOPE_TEST_MODEL.")
try:
    import anthropic
    import openai
    import pydantic
except ImportError:
    if "KVSCOPE_CLIENTS_PYTHON" in os.environ:
        raise
    skip_all("needs the packages of packaging/dependencies/clients.txt, which ./dev test installs.")

KEY = "key-for-the-clients-test"
QUESTION = "What is the capital of France?"
ASK = [{"role": "user", "content": QUESTION}]
SCHEMA = {
    "type": "object",
    "properties": {"city": {"enum": ["Paris", "Oslo"]}},
    "required": ["city"],
    "additionalProperties": False,
}
CHAT: dict[str, Any] = {"model": "any", "messages": ASK, "temperature": 0, "max_tokens": 5}
TEXT: dict[str, Any] = {"model": "any", "prompt": "The capital of France is", "temperature": 0, "max_tokens": 3}
RESPONSE: dict[str, Any] = {"model": "any", "input": QUESTION, "temperature": 0, "max_output_tokens": 5}
MESSAGE: dict[str, Any] = {"model": "any", "messages": ASK, "max_tokens": 5, "extra_body": {"temperature": 0}}


class Capital(pydantic.BaseModel):
    city: Literal["Paris", "Oslo"]


class OfficialClientsTest(unittest.TestCase):
    program: str
    address: str
    openai: Any
    anthropic: Any
    lenient: Any
    greedy: str

    @classmethod
    def setUpClass(cls) -> None:
        template = Path(__file__).with_name("tools.jinja")
        command = [cls.program, "serve", "-m", MODEL, "--port", "0", "--device", "cpu", "--threads", "1"]
        command += ["--ctx", "512", "--chat-template", str(template)]
        environment = os.environ | {"KVSCOPE_API_KEY": KEY}
        server = cls.enterClassContext(subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment))
        cls.addClassCleanup(server.terminate)
        assert server.stdout is not None
        cls.address = server.stdout.readline().strip()
        if not cls.address.startswith("http://127.0.0.1:"):
            raise RuntimeError("The server did not start.")
        os.environ["no_proxy"] = "127.0.0.1"
        options: dict[str, Any] = {"api_key": KEY, "max_retries": 0, "timeout": 120}
        strict = options | {"_strict_response_validation": True}
        cls.openai = cls.enterClassContext(openai.OpenAI(base_url=f"{cls.address}/v1", **strict))
        cls.anthropic = cls.enterClassContext(anthropic.Anthropic(base_url=cls.address, **strict))
        # The types of a plain completion lack the nulls that OpenAI itself sends in a stream and in an echo.
        cls.lenient = cls.enterClassContext(openai.OpenAI(base_url=f"{cls.address}/v1", **options))
        cls.greedy = cls.openai.chat.completions.create(**CHAT).choices[0].message.content

    def post(self, path: str, **body: object) -> Any:
        return self.openai.post(self.address + path, body=body, cast_to=object)

    def test_both_clients_list_the_model(self) -> None:
        name = self.openai.completions.create(**TEXT | {"max_tokens": 0}).model
        self.assertNotEqual(name, TEXT["model"])
        for client in (self.openai, self.anthropic):
            (model,) = client.models.list()
            self.assertEqual((model.id, client.models.retrieve(name).id), (name, name))

    def test_every_route_gives_the_same_answer_streamed_or_not(self) -> None:
        self.assertTrue(self.greedy.startswith("The capital of France"), self.greedy)
        with self.openai.chat.completions.stream(**CHAT, stream_options={"include_usage": True}) as stream:
            stream.until_done()
            chat = stream.current_completion_snapshot
        self.assertEqual((chat.choices[0].message.content, chat.choices[0].finish_reason), (self.greedy, "length"))
        self.assertEqual(chat.usage.completion_tokens, 5)

        response = self.openai.responses.create(**RESPONSE)
        self.assertEqual((response.output_text, response.status), (self.greedy, "incomplete"))
        self.assertEqual(response.usage.input_tokens, chat.usage.prompt_tokens)
        events = self.openai.responses.create(**RESPONSE, stream=True)
        self.assertEqual("".join(each.delta for each in events if each.type.endswith("text.delta")), self.greedy)

        with self.anthropic.messages.stream(**MESSAGE) as stream:
            streamed = stream.get_final_message()
        for message in (streamed, self.anthropic.messages.create(**MESSAGE)):
            self.assertEqual((message.content[0].text, message.stop_reason), (self.greedy, "max_tokens"))
            usage = message.usage
            self.assertEqual(usage.input_tokens + usage.cache_read_input_tokens, chat.usage.prompt_tokens)

    def test_the_tokenizer_and_the_template_spell_the_chats_prompt(self) -> None:
        prompt = self.post("/apply-template", messages=ASK)["prompt"]
        tokens = self.post("/tokenize", content=prompt)["tokens"]
        self.assertEqual(self.post("/detokenize", tokens=tokens)["content"], prompt)
        pieces = self.post("/tokenize", content=prompt, with_pieces=True)["tokens"]
        self.assertEqual("".join(token["piece"] for token in pieces), prompt)
        self.assertEqual(self.anthropic.messages.count_tokens(model="any", messages=ASK).input_tokens, len(tokens))
        reply = self.openai.completions.create(**TEXT | {"prompt": [prompt, tokens], "max_tokens": 5})
        self.assertEqual([choice.text for choice in reply.choices], [self.greedy] * 2)

    def test_answer_i_uses_the_seed_plus_i(self) -> None:
        request = CHAT | {"temperature": 2, "max_tokens": 3, "logprobs": True, "top_logprobs": 20}
        with self.openai.chat.completions.stream(**request, n=2, seed=-7) as stream:
            stream.until_done()
            second = stream.current_completion_snapshot.choices[1]
        alone = self.openai.chat.completions.create(**request, seed=-6).choices[0]
        self.assertEqual(
            [each.bytes for each in second.logprobs.content], [each.bytes for each in alone.logprobs.content]
        )
        self.assertEqual({len(each.top_logprobs) for each in alone.logprobs.content}, {20})

    def test_stops_biases_and_prefills_steer_the_answer(self) -> None:
        message = self.anthropic.messages.create(**MESSAGE, stop_sequences=[" of"])
        self.assertEqual((message.content[0].text, message.stop_sequence), ("The capital", " of"))
        prefilled = MESSAGE | {"messages": [*ASK, {"role": "assistant", "content": "The capital"}], "max_tokens": 2}
        self.assertEqual(self.anthropic.messages.create(**prefilled).content[0].text, " of France")
        (token,) = self.post("/tokenize", content=" cat")["tokens"]
        self.assertEqual(self.openai.completions.create(**TEXT, logit_bias={token: 100}).choices[0].text, " cat" * 3)

    def test_an_echo_scores_a_cached_prompt_as_its_tokens_were_sampled(self) -> None:
        request = TEXT | {"prompt": "One, two, three, four. " * 4 + "One,", "logprobs": 1}
        sampled = self.openai.completions.create(**request).choices[0]
        streamed = list(self.lenient.completions.create(**request, stream=True, stream_options={"include_usage": True}))
        self.assertEqual("".join(chunk.choices[0].text for chunk in streamed[:-1]), sampled.text)
        self.assertGreater(streamed[-1].usage.prompt_tokens_details.cached_tokens, 0)

        whole = request["prompt"] + sampled.text
        echo = self.lenient.completions.create(**request | {"prompt": whole, "max_tokens": 0}, echo=True).choices[0]
        self.assertEqual((echo.text, "".join(echo.logprobs.tokens)), (whole, whole))
        self.assertIsNone(echo.logprobs.token_logprobs[0])
        for scored, expected in zip(echo.logprobs.token_logprobs[-3:], sampled.logprobs.token_logprobs, strict=True):
            self.assertAlmostEqual(scored, expected, delta=0.02)

    def test_each_client_parses_a_structured_answer(self) -> None:
        chat = self.openai.chat.completions.parse(**CHAT | {"max_tokens": 40}, response_format=Capital)
        with self.openai.responses.stream(**RESPONSE | {"max_output_tokens": 40}, text_format=Capital) as stream:
            response = stream.get_final_response()
        message = self.anthropic.messages.parse(**MESSAGE | {"max_tokens": 40}, output_format=Capital)
        for parsed in (chat.choices[0].message.parsed, response.output_parsed, message.parsed_output):
            self.assertIsInstance(parsed, Capital)

    def test_a_forced_call_can_be_sent_back_with_its_result(self) -> None:
        function = {"name": "visit", "parameters": SCHEMA}
        forced = {"tool_choice": "required", "parallel_tool_calls": False}
        request = CHAT | {"tools": [{"type": "function", "function": function}], "max_tokens": 60}
        with self.openai.chat.completions.stream(**request, **forced) as stream:
            choice = stream.get_final_completion().choices[0]
        (call,) = choice.message.tool_calls
        self.assertEqual((choice.finish_reason, call.function.name), ("tool_calls", "visit"))
        arguments = Capital.model_validate_json(call.function.arguments).model_dump()
        turns = [*ASK, choice.message, {"role": "tool", "tool_call_id": call.id, "content": "Done."}]
        chat = self.openai.chat.completions.create(**request | {"messages": turns, "max_tokens": 0})

        request = RESPONSE | {"tools": [{"type": "function", **function}], "max_output_tokens": 60}
        with self.openai.responses.stream(**request, **forced) as stream:
            (item,) = stream.get_final_response().output
        self.assertEqual(json.loads(item.arguments), arguments)
        turns = [*ASK, item, {"type": "function_call_output", "call_id": item.call_id, "output": "Done."}]
        response = self.openai.responses.create(**request | {"input": turns, "max_output_tokens": 0})
        self.assertEqual(response.usage.input_tokens, chat.usage.prompt_tokens)

        request = {"model": "any", "messages": ASK, "tools": [{"name": "visit", "input_schema": SCHEMA}]}
        named = {"type": "tool", "name": "visit", "disable_parallel_tool_use": True}
        with self.anthropic.messages.stream(**MESSAGE | request | {"max_tokens": 60}, tool_choice=named) as stream:
            message = stream.get_final_message()
        (block,) = message.content
        self.assertEqual((message.stop_reason, block.input), ("tool_use", arguments))
        result = {"type": "tool_result", "tool_use_id": block.id, "content": "Done."}
        turns = [*ASK, {"role": "assistant", "content": [block]}, {"role": "user", "content": [result]}]
        counted = self.anthropic.messages.count_tokens(**request | {"messages": turns})
        self.assertEqual(counted.input_tokens, chat.usage.prompt_tokens)

    def test_reasoning_comes_apart_from_the_reply(self) -> None:
        chat = self.openai.chat.completions.create(**CHAT, reasoning_effort="low").choices[0].message
        self.assertEqual(chat.content, "")
        events = list(self.openai.responses.create(**RESPONSE, reasoning={"effort": "low"}, stream=True))
        self.assertEqual(events[-1].response.output[0].content[0].text, chat.reasoning_content)
        with self.anthropic.messages.stream(**MESSAGE, thinking={"type": "adaptive"}) as stream:
            self.assertEqual(stream.get_final_message().content[0].thinking, chat.reasoning_content)

    def test_errors_reach_the_clients_as_their_own_exceptions(self) -> None:
        long = {"messages": [{"role": "user", "content": "word " * 600}]}
        with self.assertRaises(openai.BadRequestError) as refusal:
            self.openai.chat.completions.create(**CHAT | long, stream=True)
        self.assertEqual(refusal.exception.code, "context_length_exceeded")
        with self.assertRaisesRegex(anthropic.BadRequestError, "prompt is too long"):
            self.anthropic.messages.create(**MESSAGE | long)
        # The message begins with the name of the template's file, and tells nothing of its folder.
        with self.assertRaisesRegex(openai.BadRequestError, r" tools\.jinja has no place for documents"):
            self.openai.chat.completions.create(**CHAT, extra_body={"documents": [{"text": "a"}]})

        outside = TEXT | {"prompt": [1, 10**6]}
        with self.assertRaises(openai.InternalServerError) as fault:
            self.openai.completions.create(**outside)
        with self.assertRaises(openai.APIError) as streamed_fault:
            list(self.lenient.completions.create(**outside, stream=True))
        self.assertEqual({fault.exception.code, streamed_fault.exception.code}, {"token_out_of_range"})

        with self.assertRaises(openai.AuthenticationError):
            self.openai.with_options(api_key="wrong").models.list()
        with self.assertRaises(anthropic.AuthenticationError):
            self.anthropic.with_options(api_key="wrong").messages.create(**MESSAGE)

    def test_a_schema_cannot_refer_to_a_file(self) -> None:
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder, "schema.json")
            file.write_text('{"const": 1}', encoding="utf-8")
            for reference in (str(file), file.as_uri()):
                with self.assertRaisesRegex(openai.BadRequestError, r"\$ref"):
                    self.openai.chat.completions.create(**CHAT, extra_body={"json_schema": {"$ref": reference}})


if __name__ == "__main__":
    OfficialClientsTest.program = sys.argv.pop(1)
    unittest.main(warnings="ignore")  # the client warns of every plain completion that the route is deprecated
