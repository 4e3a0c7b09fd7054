"""Generates from a batch whose first row ends early. `generate` then feeds that row padding, and does not hide it."""

import sys

from transformers import AutoModelForCausalLM, AutoTokenizer

tokenizer = AutoTokenizer.from_pretrained(sys.argv[1], padding_side="left")
tokenizer.pad_token = tokenizer.eos_token
model = AutoModelForCausalLM.from_pretrained(sys.argv[1])

batch = tokenizer(["The key is", "Hi"], padding=True, return_tensors="pt")
options = {"max_new_tokens": 8, "pad_token_id": tokenizer.pad_token_id}
stop = model.generate(**batch, **options)[0, batch.input_ids.shape[1] + 1].item()
output = model.generate(**batch, **options, eos_token_id=stop)
assert output[0, -1] == tokenizer.pad_token_id
print(tokenizer.batch_decode(output))
