target_sources(kvscope_core PRIVATE)
add_subdirectory(wire)
