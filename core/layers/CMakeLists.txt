target_sources(kvscope_core PRIVATE
    blended_layers.cpp
    feed_forward.cpp
    forward_pass.cpp
    host_experts.cpp
    kv_cache.cpp
    layer_step.cpp
    mixers.cpp
    state_memory.cpp
    workspace.cpp)
