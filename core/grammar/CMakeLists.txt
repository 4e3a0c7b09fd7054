if(TARGET XGrammar::XGrammar)
    kvscope_core_library(kvscope_grammar
        automaton.cpp
        cases.cpp
        decimal.cpp
        escapes.cpp
        grammar.cpp
        json_pointer.cpp
        json_rules.cpp
        matcher.cpp
        numbers.cpp
        references.cpp
        regex.cpp
        regex_syntax.cpp
        rules.cpp
        schema.cpp
        schema_rules.cpp
        thinking.cpp
        translation.cpp
        wrappers.cpp)
    target_link_libraries(kvscope_grammar PRIVATE XGrammar::XGrammar)
else()
    kvscope_core_library(kvscope_grammar without_xgrammar.cpp)
endif()
target_link_libraries(kvscope_grammar PUBLIC kvscope_support kvscope_tokenizer)
