target_sources(kvscope_core PRIVATE
    adapter.cpp
    adapter_config.cpp
    assembler.cpp
    bitsandbytes.cpp
    config.cpp
    families.cpp
    model.cpp
    model_places.cpp
    rope_config.cpp
    safetensors.cpp
    safetensors_file.cpp
    spec.cpp
    synthetic.cpp
    synthetic_gguf.cpp
    tensor_copies.cpp
    weights.cpp)
