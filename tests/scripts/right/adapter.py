"""Generates with the LoRA adapter of the second argument."""

import sys

from peft import PeftModel
from transformers import AutoModelForCausalLM, AutoTokenizer

tokenizer = AutoTokenizer.from_pretrained(sys.argv[1])
model = PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(sys.argv[1]), sys.argv[2])

inputs = tokenizer("The key is", return_tensors="pt")
print(tokenizer.decode(model.generate(**inputs, max_new_tokens=6)[0]))
