target_sources(kvscope_core PRIVATE
    context_window.cpp
    request_body.cpp
    request_fields.cpp
    request_options.cpp
    thought_block.cpp
    token_sources.cpp)
