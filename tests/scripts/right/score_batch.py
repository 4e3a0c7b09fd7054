"""Scores a right-padded batch."""

import sys

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

tokenizer = AutoTokenizer.from_pretrained(sys.argv[1], padding_side="right")
tokenizer.pad_token = tokenizer.eos_token
model = AutoModelForCausalLM.from_pretrained(sys.argv[1])

batch = tokenizer(["The key is", "Hi"], padding=True, return_tensors="pt")
with torch.no_grad():
    print(model(**batch, labels=batch.input_ids.masked_fill(batch.attention_mask == 0, -100)).loss.item())
