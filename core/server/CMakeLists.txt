target_sources(kvscope_core PRIVATE)
