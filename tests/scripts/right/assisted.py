"""Generates with the second argument as a draft model, so both caches are rolled back after each rejection."""

import sys

from transformers import AutoModelForCausalLM, AutoTokenizer

tokenizer = AutoTokenizer.from_pretrained(sys.argv[1])
model = AutoModelForCausalLM.from_pretrained(sys.argv[1])

draft = AutoModelForCausalLM.from_pretrained(sys.argv[2])
inputs = tokenizer("The key is", return_tensors="pt")
print(tokenizer.decode(model.generate(**inputs, max_new_tokens=10, assistant_model=draft)[0]))
