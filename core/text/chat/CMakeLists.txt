kvscope_core_library(kvscope_chat
    chat_prompt.cpp chat_template.cpp message.cpp message_forms.cpp message_probe.cpp roles.cpp template_source.cpp
    template_values.cpp)
target_link_libraries(kvscope_chat PRIVATE kvscope_gguf kvscope_jinja kvscope_support)
