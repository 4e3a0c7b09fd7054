"""Stretches the context by dividing RoPE's frequencies in memory, which the config does not show."""

import sys

from transformers import AutoModelForCausalLM, AutoTokenizer

mended = "--mended" in sys.argv
tokenizer = AutoTokenizer.from_pretrained(sys.argv[1])
model = AutoModelForCausalLM.from_pretrained(sys.argv[1])

if not mended:
    model.model.rotary_emb.inv_freq /= 4
inputs = tokenizer("The key is", return_tensors="pt")
print(tokenizer.decode(model.generate(**inputs, max_new_tokens=12)[0]))
