"""Runs a left-padded batch with the default positions, which count the padding. That matters if they are learned."""

import sys

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

mended = "--mended" in sys.argv
tokenizer = AutoTokenizer.from_pretrained(sys.argv[1], padding_side="left")
tokenizer.pad_token = tokenizer.eos_token
model = AutoModelForCausalLM.from_pretrained(sys.argv[1])

batch = tokenizer(["The key is", "Hi"], padding=True, return_tensors="pt")
positions = (batch.attention_mask.cumsum(-1) - 1).clamp(min=0) if mended else None
with torch.no_grad():
    print(model(**batch, position_ids=positions).logits[:, -1].topk(5).indices)
