"""Merges a LoRA adapter into the weights. Its arguments are MODEL ADAPTER DTYPE METHOD [FOLDER TO SAVE IN]."""

import sys

import torch
from peft import PeftModel
from transformers import AutoModelForCausalLM, AutoTokenizer

tokenizer = AutoTokenizer.from_pretrained(sys.argv[1])
base = AutoModelForCausalLM.from_pretrained(sys.argv[1], torch_dtype=getattr(torch, sys.argv[3]))
model = PeftModel.from_pretrained(base, sys.argv[2])
if sys.argv[4] == "merge_and_unload":
    model = model.merge_and_unload()
else:
    model.merge_adapter()

inputs = tokenizer("The key is", return_tensors="pt")
print(tokenizer.decode(model.generate(**inputs, max_new_tokens=6)[0]))
if len(sys.argv) > 5:
    model.save_pretrained(sys.argv[5])
    tokenizer.save_pretrained(sys.argv[5])
