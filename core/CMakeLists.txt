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
    decode/benchmark.cpp
    decode/chat_history.cpp
    decode/decoder.cpp
    decode/engine.cpp
    decode/forward_pass.cpp
    decode/generation.cpp
    decode/kv_cache.cpp
    decode/memory_budget.cpp
    decode/options.cpp
    decode/placement.cpp
    decode/prompt.cpp
    decode/recording.cpp
    decode/scheduler.cpp
    decode/sequence.cpp
    decode/sequence_store.cpp
    decode/step_block.cpp
    decode/token_sources.cpp
    decode/worker.cpp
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
    diagnose/token_checks.cpp
    model/assembler.cpp
    model/config.cpp
    model/families.cpp
    model/rope_config.cpp
    model/spec.cpp
    model/synthetic.cpp
    model/synthetic_gguf.cpp
    model/weights.cpp
    report/bug_report.cpp
    report/cache_miss.cpp
    report/capture_reader.cpp
    report/capture_writer.cpp
    report/environment.cpp
    report/fault.cpp
    report/json_lines.cpp
    report/json_values.cpp
    report/npy.cpp
    report/prompt_layout.cpp
    text/batch_line.cpp
    text/line_reader.cpp
    text/token_list.cpp)
target_link_libraries(kvscope_core
    PUBLIC kvscope_chat kvscope_cpu kvscope_cuda kvscope_grammar kvscope_hub kvscope_support kvscope_tokenizer
    PRIVATE kvscope_cuda_digest kvscope_device_rig)
add_subdirectory(model)
add_subdirectory(model/gguf)
add_subdirectory(library)
add_subdirectory(inspect)

include(BuildIdentity)
set_source_files_properties(report/environment.cpp PROPERTIES COMPILE_DEFINITIONS KVSCOPE_BUILD="${buildIdentity}")
