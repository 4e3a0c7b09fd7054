"""Generates from a left-padded batch, or from one prompt. Usage: generate.py MODEL DTYPE ROWS [OPTION=JSON ...]"""

import json
import sys

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

tokenizer = AutoTokenizer.from_pretrained(sys.argv[1], padding_side="left")
tokenizer.pad_token = tokenizer.eos_token
model = AutoModelForCausalLM.from_pretrained(sys.argv[1], torch_dtype=getattr(torch, sys.argv[2]))

prompts = ["The key is", "Hi", "The cache"][: int(sys.argv[3])]
options = {name: json.loads(value) for name, value in (option.split("=") for option in sys.argv[4:])}
batch = tokenizer(prompts, padding=True, return_tensors="pt")
output = model.generate(**batch, **{"max_new_tokens": 12, "pad_token_id": tokenizer.pad_token_id, **options})
print(tokenizer.batch_decode(output))
