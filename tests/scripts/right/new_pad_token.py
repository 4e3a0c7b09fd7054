"""Adds a pad token past the end of the embedding table, grows the table, and generates from a padded batch."""

import sys

from transformers import AutoModelForCausalLM, AutoTokenizer

tokenizer = AutoTokenizer.from_pretrained(sys.argv[1])
model = AutoModelForCausalLM.from_pretrained(sys.argv[1])

tokenizer.add_special_tokens({"pad_token": "<pad>"})
model.resize_token_embeddings(len(tokenizer))
batch = tokenizer(["The key is", "Hi"], padding=True, padding_side="left", return_tensors="pt")
print(tokenizer.batch_decode(model.generate(**batch, max_new_tokens=6, pad_token_id=tokenizer.pad_token_id)))
