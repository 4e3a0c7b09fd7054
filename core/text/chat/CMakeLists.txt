kvscope_core_library(kvscope_chat_template
    call_spelling.cpp chat_prompt.cpp chat_template.cpp earlier_answers.cpp message_forms.cpp message_json.cpp
    message_probe.cpp roles.cpp template_source.cpp template_values.cpp)
target_link_libraries(kvscope_chat_template PRIVATE kvscope_gguf kvscope_jinja kvscope_support kvscope_tokenizer)
