"""Records one block into the file of the second argument, as a notebook's cell would."""

import sys

import kvscope
from transformers import AutoModelForCausalLM, AutoTokenizer

tokenizer = AutoTokenizer.from_pretrained(sys.argv[1])
model = AutoModelForCausalLM.from_pretrained(sys.argv[1])

inputs = tokenizer("The key is", return_tensors="pt")
with kvscope.record(model, sys.argv[2]):
    output = model.generate(**inputs, max_new_tokens=6)
print(tokenizer.decode(output[0]))
