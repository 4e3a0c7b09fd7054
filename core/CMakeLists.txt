# One library per part, so that a part and its tests build alone. `kvscope_core` is all of them.
function(kvscope_core_library name)
    add_library(${name} STATIC ${ARGN})
    target_include_directories(${name} PUBLIC ${PROJECT_SOURCE_DIR}/core)
    target_link_libraries(${name} PUBLIC kvscope_base nlohmann_json::nlohmann_json)
endfunction()

kvscope_core_library(kvscope_support
    support/http_client.cpp support/json.cpp support/json_section.cpp support/percent_coding.cpp)
target_link_libraries(kvscope_support PRIVATE CURL::libcurl)

kvscope_core_library(kvscope_core)
target_link_libraries(kvscope_core
    PUBLIC kvscope_chat_template kvscope_cpu kvscope_cuda kvscope_gguf kvscope_grammar kvscope_hub kvscope_support
        kvscope_tokenizer
    PRIVATE kvscope_cuda_digest kvscope_device_rig)

foreach(folder IN ITEMS protocol gguf text text/jinja text/chat text/tokenizer hub model grammar capture selftest
        cache layers chat engine library inspect diagnose explain service remote server)
    add_subdirectory(${folder})
endforeach()

include(BuildIdentity)
set_source_files_properties(capture/environment.cpp PROPERTIES COMPILE_DEFINITIONS KVSCOPE_BUILD="${buildIdentity}")
