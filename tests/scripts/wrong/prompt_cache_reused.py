"""Prefills a shared prompt once, and answers two questions from that one cache, which the first answer has grown."""

import copy
import sys

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache

mended = "--mended" in sys.argv
tokenizer = AutoTokenizer.from_pretrained(sys.argv[1])
model = AutoModelForCausalLM.from_pretrained(sys.argv[1])

prefix = tokenizer("The key is", return_tensors="pt").input_ids
cache = DynamicCache()
with torch.no_grad():
    model(prefix, past_key_values=cache)
for question, tokens in [("Why?", 2), (" in the window of the cache", 6)]:
    ids = torch.cat([prefix, tokenizer(question, add_special_tokens=False, return_tensors="pt").input_ids], dim=1)
    given = copy.deepcopy(cache) if mended else cache
    output = model.generate(ids, attention_mask=torch.ones_like(ids), past_key_values=given, max_new_tokens=tokens)
    print(tokenizer.decode(output[0]))
