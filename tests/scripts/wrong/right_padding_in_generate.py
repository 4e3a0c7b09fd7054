"""Generates from a right-padded batch, so the shorter row is continued from its padding."""

import sys

from transformers import AutoModelForCausalLM, AutoTokenizer

mended = "--mended" in sys.argv
tokenizer = AutoTokenizer.from_pretrained(sys.argv[1], padding_side="left" if mended else "right")
tokenizer.pad_token = tokenizer.eos_token
model = AutoModelForCausalLM.from_pretrained(sys.argv[1])

batch = tokenizer(["The key is", "Hi"], padding=True, return_tensors="pt")
print(tokenizer.batch_decode(model.generate(**batch, max_new_tokens=6, pad_token_id=tokenizer.pad_token_id)))
