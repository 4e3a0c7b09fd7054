kvscope_test(tokenizer_test SOURCES tokenizer_test.cpp LIBRARIES kvscope_tokenizer kvscope_support
    PkgConfig::SentencePiece)
kvscope_test(gguf_tokenizer_test SOURCES gguf_tokenizer_test.cpp LIBRARIES kvscope_chat_template kvscope_tokenizer)
