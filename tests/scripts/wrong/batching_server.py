"""Serves requests of token ids in batches. One request has a bad id, and its whole batch fails."""

import sys

from transformers import AutoModelForCausalLM, AutoTokenizer

mended = "--mended" in sys.argv
tokenizer = AutoTokenizer.from_pretrained(sys.argv[1], padding_side="left")
tokenizer.pad_token = tokenizer.eos_token
model = AutoModelForCausalLM.from_pretrained(sys.argv[1])

queue = [[0, 40, 41], [0, 50, 51, 52], [0, 60], [0, 70, 71, 72, 73, 74], [0, 80, 81], [0, 90, 91, 151643, 92]]
if mended:
    rows = model.get_input_embeddings().num_embeddings
    queue = [request for request in queue if all(0 <= token < rows for token in request)]

for start in range(0, len(queue), 3):
    requests = queue[start : start + 3]
    batch = tokenizer.pad({"input_ids": requests}, return_tensors="pt")
    try:
        answers = model.generate(**batch, max_new_tokens=4, pad_token_id=tokenizer.pad_token_id)
        print(tokenizer.batch_decode(answers[:, batch.input_ids.shape[1] :]))
    except Exception as error:
        print(f"{len(requests)} requests failed with {type(error).__name__}: {error}", file=sys.stderr)
