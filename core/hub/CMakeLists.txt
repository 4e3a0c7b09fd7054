kvscope_core_library(kvscope_hub
    access_token.cpp download.cpp gguf_variants.cpp hub.cpp hub_connection.cpp hub_name.cpp integrity.cpp
    model_cache.cpp model_files.cpp ollama_store.cpp partial_blob.cpp remote_model.cpp settings.cpp)
target_link_libraries(kvscope_hub PRIVATE kvscope_gguf kvscope_support CURL::libcurl PkgConfig::Nettle)
