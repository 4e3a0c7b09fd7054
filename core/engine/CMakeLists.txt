target_sources(kvscope_core PRIVATE
    bias_row.cpp
    decoder.cpp
    engine.cpp
    generation.cpp
    logprobs.cpp
    memory_budget.cpp
    page_mapper.cpp
    placement.cpp
    prompt_history.cpp
    scheduler.cpp
    sequence.cpp
    sequence_store.cpp
    step_batch.cpp
    step_block.cpp
    step_faults.cpp
    step_recording.cpp
    text_change.cpp)
