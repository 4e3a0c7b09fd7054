"""Generates through a pipeline, two prompts at a time."""

import sys

from transformers import pipeline

generator = pipeline("text-generation", model=sys.argv[1])
generator.tokenizer.pad_token = generator.tokenizer.eos_token
generator.tokenizer.padding_side = "left"
print(generator(["The key is", "Hi", "The cache"], batch_size=2, max_new_tokens=6))
