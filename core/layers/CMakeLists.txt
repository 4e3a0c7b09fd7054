target_sources(kvscope_core PRIVATE
    forward_pass.cpp
    kv_cache.cpp
    layer_step.cpp)
