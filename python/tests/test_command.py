"""`python -m kvscope record` runs a script as Python does, and looks after its file."""

from __future__ import annotations

import os
import signal
import stat
import sys
import unittest

from support import MODELS, Case, Run

SURROUNDINGS = """
import atexit, multiprocessing, pickle, sys, threading, time

class Point:
    pass

def child():
    print("child", flush=True)

if __name__ == "__main__":
    import neighbour
    print(sys.argv, sys.path[0], __file__, __spec__, __package__, sorted(globals()), "torch" in sys.modules)
    print(type(pickle.loads(pickle.dumps(Point()))), sys.modules["__main__"].Point is Point, flush=True)
    for method in {"spawn", "fork"} & set(multiprocessing.get_all_start_methods()):
        process = multiprocessing.get_context(method).Process(target=child)
        process.start()
        process.join()
    atexit.register(lambda: print("at exit", Point))
    threading.Thread(target=lambda: (time.sleep(0.05), print("thread"))).start()
"""

WITH_A_MODEL = """
import atexit, copy, inspect, os, pickle, random, sys, threading, traceback, warnings
os.environ["CUDA_VISIBLE_DEVICES"] = ""
print("torch" in sys.modules)
import tokenizers, torch, transformers

class Broken(transformers.LogitsProcessor):
    def __call__(self, input_ids, scores):
        return scores[torch.tensor([300])]

torch.manual_seed(0)
random.seed(0)
config = transformers.AutoConfig.from_pretrained(sys.argv[1])
model = transformers.AutoModelForCausalLM.from_config(config).float().eval()
words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"Hello": 0, "end": 1}, "Hello"))
tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words, eos_token="end")
tokenizer.pad_token = "Hello"
ids = tokenizer("Hello", return_tensors="pt").input_ids
options = dict(attention_mask=torch.ones_like(ids), max_new_tokens=2, min_new_tokens=2, pad_token_id=1)
print(inspect.signature(model.forward), inspect.signature(model.generate), sorted(vars(model)))
print(model.generate(ids, do_sample=True, **options), torch.rand(1), random.random())
print(pickle.loads(pickle.dumps(model))(ids).logits.sum().item(), copy.deepcopy(model).forward(ids).logits.sum().item())
streamer = transformers.TextIteratorStreamer(tokenizer)
thread = threading.Thread(target=model.generate, args=(ids,), kwargs=dict(streamer=streamer, **options))
thread.start()
print(ascii(list(streamer)), flush=True)
thread.join()
if hasattr(os, "fork"):
    warnings.filterwarnings("ignore", ".*fork")  # That warning has the process id.
    if os.fork() == 0:
        model(ids)
        os._exit(0)
    os.wait()
try:
    model.generate(ids, logits_processor=transformers.LogitsProcessorList([Broken()]), **options)
except IndexError:
    traceback.print_exc()
atexit.register(model, ids)
model(torch.tensor([[1, 320]]))
"""

WRAPPED = """
import sys, traceback, warnings
from kvscope.wrapping import Watch, wrap

def work():
    warnings.warn("for the caller", stacklevel=2)
    raise KeyError(1)

if "kvscope.script" in sys.modules:
    work = wrap(work, lambda args, kwargs: Watch(raised=id), lambda function, *args: function(*args))
try:
    work()
except KeyError:
    traceback.print_exc()
    work()
"""


class ScriptTest(Case):
    def test_a_script_finds_the_surroundings_that_python_gives_it(self) -> None:
        (self.folder / "scripts").mkdir()
        (self.folder / "scripts" / "neighbour.py").touch()
        code, output, _ = self.assert_runs_alike(SURROUNDINGS, "-o", "--help", "--=", "--", "é")
        self.assertEqual((code, output.splitlines()[-2]), (0, "thread"))
        self.assertEqual([record.get("type") for record in Run().read(self.path).records], [None, "end"])

    def test_every_way_of_ending_keeps_its_exit_code_and_its_report(self) -> None:
        endings = {
            "raise SystemExit(7)": [],
            "raise SystemExit('a message')": [],
            "raise KeyboardInterrupt": [],
            "def broken(:": ["SyntaxError"],
            "try: 1 / 0\nexcept Exception as error: raise KeyError('\\udc80') from error": ["KeyError"],
            "import sys, traceback\nsys.excepthook = lambda *error: traceback.print_tb(error[2])\n[][0]": [
                "IndexError"
            ],
        }
        for source, exceptions in endings.items():
            with self.subTest(source):
                self.assertNotEqual(self.assert_runs_alike(source)[0], 0)
                run = Run().read(self.path)
                self.assertEqual((run.of("error", "exception"), len(run.of("end"))), (exceptions, 1))

    def test_a_wrapper_shows_in_no_traceback_and_no_warning(self) -> None:
        self.assertIn("script.py:12: UserWarning", self.assert_runs_alike(WRAPPED)[2])

    def test_a_script_with_a_model_gives_the_same_results_and_tracebacks(self) -> None:
        code, output, errors = self.assert_runs_alike(WITH_A_MODEL, str(MODELS / "llama"))
        self.assertEqual((code, output.splitlines()[0], errors.count("Traceback")), (1, "False", 2), errors)
        run = Run().read(self.path)
        # The forked child's call is missing, and the call at exit is the last.
        self.assertEqual(run.of("call", "via"), ["generate"] * 2 + ["forward"] * 2 + ["generate"] * 3 + ["forward"] * 2)
        self.assertEqual(run.of("model", "source"), [str(MODELS / "llama")] * 3)
        self.assertIn([0], run.of("tokens", "pad"))
        self.assertEqual(
            [(error["stage"], error["call"], error.get("processor"), error["line"]) for error in run.of("error")],
            [("processor", 6, "Broken", "script.py:9"), ("forward", 7, None, "script.py:39")],
        )


class FileTest(Case):
    def record(self, output: object, source: str = "print('ran')") -> tuple[int, str, str]:
        (self.folder / "script.py").write_text(source)
        return self.finish(self.start("-m", "kvscope", "record", "-o", output, "script.py"))

    def test_only_a_recording_is_overwritten(self) -> None:
        (self.folder / "notes.json").write_text('{"format": "mine"}')
        for output in ("script.py", "notes.json", ".", "missing/run.kvrec"):
            with self.subTest(output):
                code, printed, errors = self.record(output)
                self.assertEqual((code, printed, errors.count("\n")), (2, "", 1), errors)
                self.assertEqual((self.folder / "script.py").read_text(), "print('ran')")
        self.assertEqual(self.record("script.py", source="")[0], 2)
        self.assertEqual((self.folder / "notes.json").read_text(), '{"format": "mine"}')

    def test_a_missing_script_leaves_the_earlier_recording(self) -> None:
        self.record(self.path)
        before = self.path.read_bytes()
        self.assertEqual(self.finish(self.start("-m", "kvscope", "record", "-o", self.path, "missing.py"))[0], 2)
        self.assertEqual(self.path.read_bytes(), before)

    @unittest.skipIf(sys.platform == "win32", "Windows has no modes")
    def test_the_file_is_private_even_if_it_was_not(self) -> None:
        for _ in range(2):
            self.assertEqual(self.record(self.path), (0, "ran\n", ""))
            self.assertEqual(stat.S_IMODE(self.path.stat().st_mode), 0o600)
            self.assertEqual(len(Run().read(self.path).records), 2)
            self.path.chmod(0o666)

    @unittest.skipIf(sys.platform == "win32", "Windows has no advisory locks")
    def test_a_file_that_is_being_recorded_is_refused(self) -> None:
        (self.folder / "waits.py").write_text("import time\nprint(flush=True)\ntime.sleep(300)")
        first = self.start("-m", "kvscope", "record", "-o", self.path, "waits.py")
        assert first.stdout is not None
        first.stdout.readline()
        code, _, errors = self.record(self.path)
        first.terminate()
        self.assertEqual((code, self.finish(first)[0]), (2, -signal.SIGTERM))
        self.assertIn("still being recorded", errors)

    def test_a_file_of_the_script_that_takes_our_descriptor_is_left_alone(self) -> None:
        source = "import os\nos.closerange(3, 64)\nfiles = [open('mine', 'a') for _ in range(8)]"
        self.assertEqual(self.record(self.path, source)[0], 0)
        self.assertEqual((self.folder / "mine").read_text(), "")

    @unittest.skipIf(sys.platform == "win32", "Windows has no pseudo-terminals")
    def test_a_terminal_is_told_what_to_run_next(self) -> None:
        ours, theirs = os.openpty()
        (self.folder / "script.py").touch()
        self.finish(self.start("-m", "kvscope", "record", "-o", "my run.kvrec", "script.py", stderr=theirs))
        shown = os.read(ours, 1000).decode()
        os.close(ours)
        os.close(theirs)
        self.assertRegex(shown, r"^kvscope: recorded 0 calls; .* kvscope-cli explain 'my run.kvrec'\s+$")
