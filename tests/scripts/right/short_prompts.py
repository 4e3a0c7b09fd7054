"""Runs unrelated texts one after another with no cache, some of which are only one token long."""

import sys

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

tokenizer = AutoTokenizer.from_pretrained(sys.argv[1])
model = AutoModelForCausalLM.from_pretrained(sys.argv[1])

with torch.no_grad():
    for text in ["The key is", "a", "Hi", "b"]:
        ids = tokenizer(text, add_special_tokens=len(text) > 1, return_tensors="pt").input_ids
        print(model(ids).logits[0, -1].argmax().item())
