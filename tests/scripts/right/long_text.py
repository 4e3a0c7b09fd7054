"""Scores 480 tokens in bfloat16, and then decodes 24 more from their cache."""

import sys

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache

tokenizer = AutoTokenizer.from_pretrained(sys.argv[1])
model = AutoModelForCausalLM.from_pretrained(sys.argv[1], dtype=torch.bfloat16)

text = " ".join(
    f"On day {day}, the keeper of the lighthouse counted {day * 37 % 101} ships and wrote to {name} about the weather."
    for day, name in enumerate(["her sister", "the harbour master", "an old friend", "the newspaper"] * 6, start=1)
)
ids = tokenizer(text, return_tensors="pt").input_ids[:, :480]
assert ids.shape[1] == 480
cache = DynamicCache()
with torch.no_grad():
    for _ in range(25):
        ids = model(ids, past_key_values=cache).logits[:, -1:].argmax(-1)
        print(tokenizer.decode(ids[0]))
