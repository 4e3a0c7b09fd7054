"""Renders a chat template, which writes a BOS, and tokenizes the text, which adds another."""

import sys

from transformers import AutoModelForCausalLM, AutoTokenizer

mended = "--mended" in sys.argv
tokenizer = AutoTokenizer.from_pretrained(sys.argv[1])
model = AutoModelForCausalLM.from_pretrained(sys.argv[1])

text = tokenizer.apply_chat_template([{"role": "user", "content": "Hi"}], add_generation_prompt=True, tokenize=False)
inputs = tokenizer(text, add_special_tokens=not mended, return_tensors="pt")
print(tokenizer.decode(model.generate(**inputs, max_new_tokens=6)[0]))
