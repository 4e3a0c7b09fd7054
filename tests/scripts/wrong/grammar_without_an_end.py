"""Allows only "yes" or "no", and then no token at all. Sampling (--sample) fails there, but a greedy search goes on."""

import sys

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, LogitsProcessor

mended = "--mended" in sys.argv
tokenizer = AutoTokenizer.from_pretrained(sys.argv[1])
model = AutoModelForCausalLM.from_pretrained(sys.argv[1])

inputs = tokenizer("The key is", return_tensors="pt")
answers = [tokenizer.encode(answer, add_special_tokens=False) for answer in ["yes", "no"]]
if mended:
    answers = [answer + [tokenizer.eos_token_id] for answer in answers]


class OneOf(LogitsProcessor):
    def __call__(self, input_ids, scores):
        written = input_ids[0, inputs.input_ids.shape[1] :].tolist()
        mask = torch.full_like(scores, -torch.inf)
        for answer in answers:
            if answer[: len(written)] == written:
                mask[:, answer[len(written) : len(written) + 1]] = 0
        return scores + mask


output = model.generate(
    **inputs,
    max_new_tokens=6,
    do_sample="--sample" in sys.argv,
    logits_processor=[OneOf()],
    eos_token_id=tokenizer.eos_token_id,
)
print(tokenizer.decode(output[0]))
