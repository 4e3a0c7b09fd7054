# One library per part, so that a part and its tests build alone. `kvscope_core` is all of them.
function(kvscope_core_library name)
    add_library(${name} STATIC ${ARGN})
    target_include_directories(${name} PUBLIC ${PROJECT_SOURCE_DIR}/core)
    target_link_libraries(${name} PUBLIC kvscope_base nlohmann_json::nlohmann_json)
endfunction()

kvscope_core_library(kvscope_support support/json.cpp support/json_section.cpp)

add_subdirectory(diagnose)
add_subdirectory(gguf)
add_subdirectory(text/jinja)
add_subdirectory(text/chat)
add_subdirectory(text/tokenizer)
add_subdirectory(grammar)
add_subdirectory(hub)

kvscope_core_library(kvscope_core
    cache/page_pool.cpp
    cache/page_tables.cpp
    cache/prefix_index.cpp
    diagnose/attention_checks.cpp
    diagnose/compare.cpp
    diagnose/doctor.cpp
    diagnose/gpu_verdicts.cpp
    diagnose/kernel_checks.cpp
    diagnose/lab.cpp
    diagnose/mistakes.cpp
    diagnose/model_checks.cpp
    diagnose/playback.cpp
    diagnose/product_checks.cpp
    diagnose/replay.cpp
    diagnose/selftest.cpp
    diagnose/synthetic_checks.cpp
    diagnose/token_checks.cpp)
target_link_libraries(kvscope_core
    PUBLIC kvscope_chat kvscope_cpu kvscope_cuda kvscope_grammar kvscope_hub kvscope_support kvscope_tokenizer
    PRIVATE kvscope_cuda_digest kvscope_device_rig)
add_subdirectory(decode)
add_subdirectory(report)
add_subdirectory(text)
add_subdirectory(model)
add_subdirectory(model/gguf)
add_subdirectory(library)
add_subdirectory(inspect)

include(BuildIdentity)
set_source_files_properties(report/environment.cpp PROPERTIES COMPILE_DEFINITIONS KVSCOPE_BUILD="${buildIdentity}")
