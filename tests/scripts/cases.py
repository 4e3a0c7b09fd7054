"""The scripts, the models that they run, and what `explain` must say of each.

A place is (call, row, position), and follows from the script and the lengths of its prompts.
"""

from dataclasses import dataclass

# The tokens of "The key is" and of "Hi", with their BOS. Gemma's fixtures have a tokenizer of their own.
LONG, GEMMA_LONG, SHORT = 8, 7, 3
CURRENT = "current"


@dataclass(frozen=True)
class Script:
    command: str  # the script's name and its arguments, in which @NAME is the folder of a tiny model
    releases: tuple[str, ...] = (CURRENT,)  # of Transformers
    model: str | None = None  # for `explain -m`
    note: str | None = None  # part of a note on the right or the mended run, which may otherwise have none


@dataclass(frozen=True, kw_only=True)
class Wrong(Script):
    cause: str
    place: tuple[int, int, int]
    remedy: str  # a phrase that names what --mended does
    error: str | None = None  # what the script prints as it fails; None if it only gives a wrong answer
    exit_code: int = 0  # of the script
    reproduced: bool = True  # false where our engine has neither logits nor a fault of its own to show
    needs_weights: bool = False  # the recording alone does not prove the mistake


def crash(command: str, error: str, **expected) -> Wrong:
    return Wrong(command, error=error, exit_code=1, **expected)


WRONG = [
    crash(
        "static_cache_sized_to_prompt @gemma3",
        "IndexError: index_copy_(): index 7 is out of bounds",
        cause="cache_overflow",
        place=(1, 0, GEMMA_LONG),
        remedy="max_cache_len",
    ),
    crash(
        "hybrid_cache_sized_to_prompt @gemma3",
        "index 7 is out of bounds",
        releases=("4.51.3",),
        cause="cache_overflow",
        place=(1, 0, GEMMA_LONG),
        remedy="max_cache_len",
    ),
    # The first prompt's four calls leave 11 of the 14 slots filled, so the second's fourth token does not fit.
    crash(
        "static_cache_never_reset @llama",
        "IndexError: index_copy_(): index 14 is out of bounds",
        cause="cache_overflow",
        place=(4, 0, 14),
        remedy="reset",
    ),
    crash(
        "added_token @gemma3-multimodal",
        "IndexError: index out of range in self",
        cause="token_out_of_range",
        place=(0, 0, SHORT),
        remedy="resize_token_embeddings",
        note="has a token that gemma3-multimodal lacks",  # its new row is in no file
    ),
    crash(
        "labels_as_ids @llama",
        "IndexError: index out of range in self",
        cause="token_out_of_range",
        place=(0, 0, 1),
        remedy="`labels`",
    ),
    # The first batch takes four calls. The bad id is the fourth token of the second batch's last request.
    Wrong(
        "batching_server @llama",
        error="3 requests failed with IndexError: index out of range in self",
        cause="token_out_of_range",
        place=(4, 2, 3),
        remedy="refuse a request",
    ),
    crash(
        "processor_indexes_batch_axis @llama3",
        "is out of bounds for dimension 0 with size 1",
        cause="mask_mismatch",
        place=(0, 0, LONG - 1),
        remedy="mask[:, ids]",
        reproduced=False,
    ),
    crash(
        "processor_mask_sized_to_tokenizer @llama3",
        "The size of tensor a (320) must match the size of tensor b (300)",
        cause="mask_mismatch",
        place=(0, 0, LONG - 1),
        remedy="scores.shape[-1]",
        reproduced=False,
    ),
    crash(
        "empty_cache_taken_for_full @phi3",
        "Cache only has 0 layers, attempted to access layer with index 0",
        releases=("4.42.4",),
        cause="cache_not_filled",
        place=(0, 0, 0),
        remedy="get_seq_length",
        reproduced=False,
    ),
    crash(
        "empty_cache_before_first_call @phi3",
        "Cache only has 0 layers, attempted to access layer with index 0",
        releases=("4.42.4",),
        cause="cache_not_filled",
        place=(0, 0, 0),
        remedy="get_seq_length",
        reproduced=False,
    ),
    Wrong(
        "mask_not_grown @llama",
        cause="mask_mismatch",
        place=(1, 0, LONG),
        remedy="append a column",
        reproduced=False,
        needs_weights=True,
    ),
    Wrong(
        "mask_claims_a_past @llama",
        cause="cache_not_filled",
        place=(1, 0, LONG),
        remedy="pass the same `past_key_values`",
    ),
    Wrong(
        "cache_position_claims_a_past @llama",
        releases=("4.51.3",),
        cause="cache_not_filled",
        place=(1, 0, LONG),
        remedy="pass the same `past_key_values`",
        reproduced=False,
    ),
    Wrong(
        "shared_positions @phi3",
        releases=(CURRENT, "4.42.4"),
        cause="position_mismatch",
        place=(1, 1, SHORT),
        remedy="cumsum",
    ),
    # The first new token does belong at the position that is held.
    Wrong("held_position @llama", cause="position_mismatch", place=(2, 0, LONG + 1), remedy="position_ids"),
    Wrong("default_positions_after_padding @gpt2", cause="position_mismatch", place=(0, 1, 0), remedy="cumsum"),
    Wrong("whole_text_again @llama", cause="position_mismatch", place=(1, 0, LONG), remedy="only the new tokens"),
    # Both answers have two tokens.
    crash(
        "grammar_without_an_end @llama --sample",
        "probability tensor contains either `inf`, `nan` or element < 0",
        cause="grammar_dead_end",
        place=(2, 0, LONG + 1),
        remedy="EOS",
        reproduced=False,
    ),
    Wrong(
        "grammar_without_an_end @llama",
        cause="grammar_dead_end",
        place=(2, 0, LONG + 1),
        remedy="EOS",
        reproduced=False,
    ),
    # `generate` computes the logits of only the prompt's last token.
    crash(
        "float16_overflow @gemma3-large-activations",
        "probability tensor contains either `inf`, `nan` or element < 0",
        cause="non_finite",
        place=(0, 0, GEMMA_LONG - 1),
        remedy="bfloat16",
        reproduced=False,
    ),
    Wrong("no_attention_mask @llama", cause="padding_attended", place=(0, 1, 0), remedy="attention_mask"),
    Wrong("mask_only_in_prefill @llama", cause="padding_attended", place=(1, 1, SHORT), remedy="attention_mask"),
    Wrong("right_padding_in_generate @llama", cause="padding_attended", place=(0, 1, SHORT), remedy="padding_side"),
    # The first question takes calls 1 and 2. The questions differ from their first token, which follows the prefix.
    Wrong(
        "prompt_cache_reused @llama",
        releases=(CURRENT, "4.42.4"),
        cause="stale_page",
        place=(3, 0, LONG),
        remedy="copy.deepcopy",
    ),
    # The first answer leaves LONG + 2 tokens in the cache, so the same prompt ends before the cache does.
    Wrong("one_cache_for_every_prompt @llama again", cause="stale_page", place=(3, 0, LONG), remedy="a new cache"),
    crash(
        "one_cache_for_every_prompt @llama short",
        "cannot reshape tensor of 0 elements",
        cause="stale_page",
        place=(2, 0, LONG + 1),
        remedy="a new cache",
        reproduced=False,
    ),
    Wrong("cache_not_passed_back @llama", cause="cache_dropped", place=(1, 0, LONG), remedy="past_key_values"),
    # Position N is the first whose keys do not all fit a window of N. Call C > 0 feeds position SHORT + C - 1.
    Wrong(
        "window_overridden @mistral",
        cause="wrong_window",
        place=(6 - SHORT + 1, 0, 6),
        remedy="sliding_window",
        needs_weights=True,
    ),
    Wrong(
        "window_removed @mistral",
        cause="wrong_window",
        place=(11 - SHORT + 1, 0, 11),
        remedy="sliding_window",
        needs_weights=True,
    ),
    # Nine kept keys and the token's own make a window of 10.
    Wrong(
        "oldest_keys_trimmed @llama",
        cause="wrong_window",
        place=(10 - LONG + 1, 0, 10),
        remedy="Do not trim",
    ),
    Wrong(
        "static_cache_shorter_than_window @mistral",
        cause="wrong_window",
        place=(1, 0, LONG),
        remedy="max_cache_len",
        needs_weights=True,
    ),
    Wrong("rope_overridden @llama", cause="wrong_rope", place=(0, 0, LONG - 1), remedy="rope_", needs_weights=True),
    Wrong("rope_patched @llama", cause="wrong_rope", place=(0, 0, LONG - 1), remedy="inv_freq", needs_weights=True),
    Wrong("template_then_tokenizer @gemma3", cause="double_bos", place=(0, 0, 1), remedy="add_special_tokens=False"),
    Wrong(
        "weight_changed @llama",
        cause="different_weights",
        place=(0, 0, LONG - 1),
        remedy="weight",
        reproduced=False,
        needs_weights=True,
    ),
    Wrong(
        "adapter_forgotten @llama @adapters/llama",
        model="@adapters/llama",
        cause="different_weights",
        place=(0, 0, LONG - 1),
        remedy="adapter",
        reproduced=False,
        needs_weights=True,
    ),
    Wrong(
        "steering_hook @llama",
        cause="unknown",
        place=(3, 0, LONG + 2),
        remedy="hook",
        reproduced=False,
        needs_weights=True,
    ),
]

EVERY_RELEASE = (CURRENT, "4.51.3", "4.42.4")

RIGHT = [
    Script("generate @llama float32 1", EVERY_RELEASE),
    Script("generate @llama bfloat16 1"),
    Script("generate @llama3 float16 1"),
    Script("generate @llama bfloat16 3", EVERY_RELEASE),
    Script("generate @gpt2 float32 3", EVERY_RELEASE),
    Script("generate @llama bfloat16 3 do_sample=true top_p=0.9 num_return_sequences=2"),
    Script("generate @llama float32 3 use_cache=false"),
    Script('generate @llama float32 3 cache_implementation="static"', EVERY_RELEASE),
    Script("generate @llama float32 2 num_beams=3", EVERY_RELEASE),
    Script("generate @gemma3 float32 3 max_new_tokens=24"),  # its window is 16
    Script("generate @mistral bfloat16 1 max_new_tokens=24"),  # its window is 11
    Script("generate @nemotron_h float32 2"),  # Mamba-2 layers
    Script("generate @lfm2 bfloat16 2"),  # short convolutions
    Script("generate @qwen3_moe bfloat16 2"),  # experts
    Script("score_batch @llama", EVERY_RELEASE),
    Script("whole_text_without_cache @llama"),
    Script("shifted_row @llama"),
    Script("short_prompts @llama"),
    Script("copied_prompt_cache @llama", EVERY_RELEASE),
    Script("two_turns @llama"),
    Script("row_finishes_early @llama"),
    Script("row_leaves_the_batch @llama"),
    Script("perplexity @llama"),
    Script("assisted @llama @llama3"),
    Script("adapter @llama @adapters/llama", (CURRENT, "4.51.3")),
    Script("merged_adapter @llama @adapters/llama float32 merge_and_unload", (CURRENT, "4.51.3")),
    Script("merged_adapter @llama @adapters/llama bfloat16 merge_adapter"),
    Script("subfolder @llama", (CURRENT, "4.51.3")),
    Script("pipeline @llama"),
    Script("new_pad_token @gemma3"),
]
