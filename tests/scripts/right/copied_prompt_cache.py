"""Prefills a shared prompt once, and answers each question from a copy of its cache."""

import copy
import sys

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache

tokenizer = AutoTokenizer.from_pretrained(sys.argv[1])
model = AutoModelForCausalLM.from_pretrained(sys.argv[1])

prefix = tokenizer("The key is", return_tensors="pt").input_ids
cache = DynamicCache()
with torch.no_grad():
    model(prefix, past_key_values=cache)
for question in [" in the window", " the value"]:
    ids = torch.cat([prefix, tokenizer(question, add_special_tokens=False, return_tensors="pt").input_ids], dim=1)
    output = model.generate(
        ids, attention_mask=torch.ones_like(ids), past_key_values=copy.deepcopy(cache), max_new_tokens=5
    )
    print(tokenizer.decode(output[0]))
