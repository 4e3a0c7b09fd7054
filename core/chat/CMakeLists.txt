target_sources(kvscope_core PRIVATE
    answer_context.cpp
    answer_text.cpp
    branch_tree.cpp
    context_window.cpp
    conversation.cpp
    conversation_captures.cpp
    conversation_export.cpp
    conversation_file.cpp
    conversation_reader.cpp
    conversation_store.cpp
    conversation_writer.cpp
    expert_load.cpp
    record_budget.cpp
    request_body.cpp
    request_fields.cpp
    thought_block.cpp
    token_sources.cpp)
