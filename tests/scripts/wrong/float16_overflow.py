"""Samples in float16 from a model whose activations are too large for it."""

import sys

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

mended = "--mended" in sys.argv
tokenizer = AutoTokenizer.from_pretrained(sys.argv[1])
model = AutoModelForCausalLM.from_pretrained(sys.argv[1], dtype=torch.bfloat16 if mended else torch.float16)

inputs = tokenizer("The key is", return_tensors="pt")
print(tokenizer.decode(model.generate(**inputs, max_new_tokens=6, do_sample=True)[0]))
