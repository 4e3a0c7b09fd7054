"""Chats for two turns from one cache. The pad token is the EOS, which the template also writes after each turn."""

import sys

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache

tokenizer = AutoTokenizer.from_pretrained(sys.argv[1], padding_side="left")
tokenizer.pad_token = tokenizer.eos_token
model = AutoModelForCausalLM.from_pretrained(sys.argv[1])

cache = DynamicCache()
ids = torch.empty(1, 0, dtype=torch.long)
for question in ["Hi", "Why?"]:
    turn = tokenizer.apply_chat_template(
        [{"role": "user", "content": question}], add_generation_prompt=True, tokenize=False
    )
    if ids.numel() > 0:
        turn = tokenizer.eos_token + turn.removeprefix(tokenizer.bos_token)
    ids = torch.cat([ids, tokenizer(turn, add_special_tokens=False, return_tensors="pt").input_ids], dim=1)
    ids = model.generate(
        ids,
        attention_mask=torch.ones_like(ids),
        past_key_values=cache,
        max_new_tokens=4,
        pad_token_id=tokenizer.pad_token_id,
    )
print(tokenizer.decode(ids[0]))
