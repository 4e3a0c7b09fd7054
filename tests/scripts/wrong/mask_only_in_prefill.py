"""Decodes a left-padded batch by hand, and passes the attention mask only with the prompts."""

import sys

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache

mended = "--mended" in sys.argv
tokenizer = AutoTokenizer.from_pretrained(sys.argv[1], padding_side="left")
tokenizer.pad_token = tokenizer.eos_token
model = AutoModelForCausalLM.from_pretrained(sys.argv[1])

batch = tokenizer(["The key is", "Hi"], padding=True, return_tensors="pt")
ids, mask, cache = batch.input_ids, batch.attention_mask, DynamicCache()
with torch.no_grad():
    for step in range(6):
        logits = model(ids, attention_mask=mask if mended or step == 0 else None, past_key_values=cache).logits
        ids = logits[:, -1:].argmax(-1)
        mask = torch.cat([mask, torch.ones_like(ids)], dim=1)
        print(tokenizer.batch_decode(ids))
