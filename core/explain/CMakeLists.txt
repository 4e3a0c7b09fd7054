target_sources(kvscope_core PRIVATE
    weight_differences.cpp
    weight_digest.cpp)
