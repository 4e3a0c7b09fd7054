"""Hides the prompt from the loss in a tensor that is also the model's input."""

import sys

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

mended = "--mended" in sys.argv
tokenizer = AutoTokenizer.from_pretrained(sys.argv[1])
model = AutoModelForCausalLM.from_pretrained(sys.argv[1])

ids = tokenizer("The key is", return_tensors="pt").input_ids
labels = ids.clone() if mended else ids
labels[:, 1:4] = -100
with torch.no_grad():
    print(model(ids, labels=labels).loss.item())
