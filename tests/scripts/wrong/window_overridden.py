"""Saves memory with a sliding window that is shorter than the model's."""

import sys

from transformers import AutoModelForCausalLM, AutoTokenizer

mended = "--mended" in sys.argv
tokenizer = AutoTokenizer.from_pretrained(sys.argv[1])
overrides = {} if mended else {"sliding_window": 6}
model = AutoModelForCausalLM.from_pretrained(sys.argv[1], **overrides)

inputs = tokenizer("Hi", return_tensors="pt")
print(tokenizer.decode(model.generate(**inputs, max_new_tokens=20)[0]))
