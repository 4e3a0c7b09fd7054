"""Adds a token to the tokenizer, but no row to the embedding table."""

import sys

from transformers import AutoModelForCausalLM, AutoTokenizer

mended = "--mended" in sys.argv
tokenizer = AutoTokenizer.from_pretrained(sys.argv[1])
model = AutoModelForCausalLM.from_pretrained(sys.argv[1])

tokenizer.add_tokens(["<tool>"])
if mended:
    model.resize_token_embeddings(len(tokenizer))
inputs = tokenizer("Hi<tool>", return_tensors="pt")
print(tokenizer.decode(model.generate(**inputs, max_new_tokens=6)[0]))
