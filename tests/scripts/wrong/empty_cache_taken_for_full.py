"""Runs modelling code from before cache objects, which takes any cache that is not None to be filled.

It needs Transformers 4.42, whose `generate` starts with an empty DynamicCache.
"""

import sys

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

mended = "--mended" in sys.argv
tokenizer = AutoTokenizer.from_pretrained(sys.argv[1])
model = AutoModelForCausalLM.from_pretrained(sys.argv[1])

forward = model.model.forward


def legacy_forward(input_ids, past_key_values=None, **arguments):
    if mended:
        past_length = past_key_values.get_seq_length()
    else:
        past_length = 0 if past_key_values is None else past_key_values[0][0].shape[2]
    arguments["position_ids"] = torch.arange(past_length, past_length + input_ids.shape[1])[None]
    return forward(input_ids, past_key_values=past_key_values, **arguments)


model.model.forward = legacy_forward
inputs = tokenizer("The key is", return_tensors="pt")
print(tokenizer.decode(model.generate(**inputs, max_new_tokens=6)[0]))
