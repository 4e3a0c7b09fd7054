"""Still has a hook on one layer, which steers the model from its fourth call on."""

import sys

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

mended = "--mended" in sys.argv
tokenizer = AutoTokenizer.from_pretrained(sys.argv[1])
model = AutoModelForCausalLM.from_pretrained(sys.argv[1])

direction = torch.randn(model.config.hidden_size, generator=torch.Generator().manual_seed(0))
calls = 0


def steer(module, arguments, output):
    global calls
    calls += 1
    return output + 3 * direction.to(output.dtype) if calls > 3 else output


if not mended:
    model.model.layers[1].mlp.register_forward_hook(steer)
inputs = tokenizer("The key is", return_tensors="pt")
print(tokenizer.decode(model.generate(**inputs, max_new_tokens=8)[0]))
