"""Loads a model with the RoPE base of another."""

import sys

from transformers import AutoModelForCausalLM, AutoTokenizer

mended = "--mended" in sys.argv
tokenizer = AutoTokenizer.from_pretrained(sys.argv[1])
overrides = {} if mended else {"rope_parameters": {"rope_type": "default", "rope_theta": 500000.0}}
model = AutoModelForCausalLM.from_pretrained(sys.argv[1], **overrides)

inputs = tokenizer("The key is", return_tensors="pt")
print(tokenizer.decode(model.generate(**inputs, max_new_tokens=12)[0]))
