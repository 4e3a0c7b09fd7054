"""Allows only digits, with a logits processor that indexes the batch's axis by token id."""

import sys

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, LogitsProcessor

mended = "--mended" in sys.argv
tokenizer = AutoTokenizer.from_pretrained(sys.argv[1])
model = AutoModelForCausalLM.from_pretrained(sys.argv[1])

digits = tokenizer.convert_tokens_to_ids(list("0123456789"))


class OnlyDigits(LogitsProcessor):
    def __call__(self, input_ids, scores):
        mask = torch.full_like(scores, -torch.inf)
        if mended:
            mask[:, digits] = 0
        else:
            mask[digits] = 0
        return scores + mask


inputs = tokenizer("The key is", return_tensors="pt")
print(tokenizer.decode(model.generate(**inputs, max_new_tokens=6, logits_processor=[OnlyDigits()])[0]))
