add_library(kvscope_cpu STATIC
    attention.cpp attention_block.cpp
    blocks.cpp cache_write.cpp cpu_device.cpp expanded_blocks.cpp
    expert_runner.cpp matrix_product.cpp panels.cpp projector.cpp
    quantised_product.cpp recurrent_rows.cpp recurrent_runner.cpp rounding.cpp rows.cpp sampler.cpp thread_pool.cpp
    token_rows.cpp)
target_link_libraries(kvscope_cpu PUBLIC kvscope_device PRIVATE PkgConfig::Highway)
set_target_properties(kvscope_cpu PROPERTIES UNITY_BUILD OFF)  # each source includes itself once per SIMD target
# SSE4 adds nothing to SSSE3 for these kernels, and each target costs a compilation.
target_compile_definitions(kvscope_cpu PRIVATE HWY_DISABLED_TARGETS=HWY_SSE4)
if(KVSCOPE_SANITIZE)
    target_compile_options(kvscope_cpu PRIVATE -O1)  # unoptimised SIMD wrappers are too slow to test
endif()
