target_sources(kvscope_core PRIVATE
    blind_attention.cpp
    explain.cpp
    failures.cpp
    index_verdict.cpp
    model_choice.cpp
    model_replay.cpp
    reproduction.cpp
    script_intent.cpp
    script_model.cpp
    script_texts.cpp
    slip_wording.cpp
    spec_variants.cpp
    text_player.cpp
    weight_differences.cpp
    weight_digest.cpp)
