"""Gives `generate` the cache of an earlier answer, which is longer than the whole of the next prompt."""

import sys

from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache

mended = "--mended" in sys.argv
tokenizer = AutoTokenizer.from_pretrained(sys.argv[1])
model = AutoModelForCausalLM.from_pretrained(sys.argv[1])

cache = DynamicCache()
for prompt in ["The key is", "The key is" if sys.argv[2] == "again" else "Hi"]:
    if mended:
        cache = DynamicCache()
    output = model.generate(**tokenizer(prompt, return_tensors="pt"), past_key_values=cache, max_new_tokens=3)
    print(tokenizer.decode(output[0]))
