"""Runs Python programs in forks of this process, which saves each of them the seconds that importing PyTorch takes."""

import atexit
import gc
import importlib
import os
import runpy
import signal
import subprocess
import sys
import tempfile
import traceback
from collections.abc import Iterable

import torch
import transformers

TIMEOUT_SECONDS = 600


def preload(families: Iterable[str]) -> None:
    """Imports what the scripts would, among it the code of these model types. It starts no thread."""
    for module in ["peft", "torch._dynamo"]:
        importlib.import_module(module)
    for name in ["AutoModelForCausalLM", "AutoTokenizer", "pipeline"]:
        getattr(transformers, name)
    for family in families:
        _ = transformers.MODEL_FOR_CAUSAL_LM_MAPPING[transformers.CONFIG_MAPPING[family]]
    gc.freeze()  # or each fork's collector would copy every page


def exit_code_of(arguments: list[str]) -> int:
    try:
        torch.manual_seed(0)
        if arguments[0] == "-m":
            sys.argv = arguments[1:]
            runpy.run_module(arguments[1], run_name="__main__", alter_sys=True)
        else:
            sys.argv = arguments
            runpy.run_path(arguments[0], run_name="__main__")
    except SystemExit as request:
        return request.code if isinstance(request.code, int) else int(request.code is not None)
    except BaseException:
        traceback.print_exc()
        return 1
    return 0


def run_forked(arguments: list[str]) -> subprocess.CompletedProcess[str]:
    """Does what `python ARGUMENTS` would with a fixed seed, for a script's path or for `-m MODULE`."""
    with (
        tempfile.TemporaryFile("w+", encoding="utf-8") as output,
        tempfile.TemporaryFile("w+", encoding="utf-8") as errors,
    ):
        sys.stdout.flush()
        sys.stderr.flush()
        child = os.fork()
        if child == 0:
            code = 1
            try:
                signal.alarm(TIMEOUT_SECONDS)
                os.dup2(output.fileno(), 1)
                os.dup2(errors.fileno(), 2)
                atexit._clear()  # the handlers so far are the parent's
                code = exit_code_of(arguments)
                atexit._run_exitfuncs()
                sys.stdout.flush()
                sys.stderr.flush()
            finally:
                os._exit(code)
        code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        output.seek(0)
        errors.seek(0)
        return subprocess.CompletedProcess(arguments, code, output.read(), errors.read())
