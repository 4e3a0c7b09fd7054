target_sources(kvscope_core PRIVATE
    answer_exchange.cpp
    anthropic_input.cpp
    anthropic_messages.cpp
    block_exchange.cpp
    chat_completions.cpp
    http_errors.cpp
    model_routes.cpp
    openai_values.cpp
    responses.cpp
    responses_input.cpp
    routes.cpp
    text_completions.cpp
    translated_turns.cpp
    wire_request.cpp)
