"""Prepares each step with code from before cache objects, so `generate` fails before it has called the model.

It needs Transformers 4.42, whose `generate` starts with an empty DynamicCache.
"""

import sys

from transformers import AutoModelForCausalLM, AutoTokenizer

mended = "--mended" in sys.argv
tokenizer = AutoTokenizer.from_pretrained(sys.argv[1])
model = AutoModelForCausalLM.from_pretrained(sys.argv[1])


def prepare_inputs_for_generation(input_ids, past_key_values=None, attention_mask=None, **_):
    if mended:
        past_length = past_key_values.get_seq_length()
    else:
        past_length = 0 if past_key_values is None else past_key_values[0][0].shape[2]
    return {
        "input_ids": input_ids[:, past_length:],
        "past_key_values": past_key_values,
        "attention_mask": attention_mask,
    }


model.prepare_inputs_for_generation = prepare_inputs_for_generation
inputs = tokenizer("The key is", return_tensors="pt")
print(tokenizer.decode(model.generate(**inputs, max_new_tokens=6)[0]))
