"""Runs a left-padded batch without its attention mask."""

import sys

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

mended = "--mended" in sys.argv
tokenizer = AutoTokenizer.from_pretrained(sys.argv[1], padding_side="left")
tokenizer.pad_token = tokenizer.eos_token
model = AutoModelForCausalLM.from_pretrained(sys.argv[1])

batch = tokenizer(["The key is", "Hi"], padding=True, return_tensors="pt")
with torch.no_grad():
    logits = model(batch.input_ids, attention_mask=batch.attention_mask if mended else None).logits
print(logits[:, -1].topk(5).indices)
