"""Scores a long text in overlapping stretches with no cache, of which only the first has a BOS."""

import sys

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

tokenizer = AutoTokenizer.from_pretrained(sys.argv[1])
model = AutoModelForCausalLM.from_pretrained(sys.argv[1])

ids = tokenizer("The cache keeps the keys and values of each token in the window", return_tensors="pt").input_ids
with torch.no_grad():
    for start in range(0, ids.shape[1] - 8, 4):
        stretch = ids[:, start : start + 8]
        print(model(stretch, labels=stretch).loss.exp().item())
