"""Means to run the LoRA adapter of the second argument, but loads only its base model."""

import sys

from peft import PeftModel
from transformers import AutoModelForCausalLM, AutoTokenizer

mended = "--mended" in sys.argv
tokenizer = AutoTokenizer.from_pretrained(sys.argv[1])
model = AutoModelForCausalLM.from_pretrained(sys.argv[1])

if mended:
    model = PeftModel.from_pretrained(model, sys.argv[2])
inputs = tokenizer("The key is", return_tensors="pt")
print(tokenizer.decode(model.generate(**inputs, max_new_tokens=6)[0]))
