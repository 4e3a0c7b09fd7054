target_sources(kvscope_core PRIVATE
    bias_row.cpp
    chat_history.cpp
    decoder.cpp
    engine.cpp
    generation.cpp
    logprobs.cpp
    memory_budget.cpp
    placement.cpp
    scheduler.cpp
    sequence.cpp
    sequence_store.cpp
    step_block.cpp
    step_recording.cpp)
