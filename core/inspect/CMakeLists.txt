target_sources(kvscope_core PRIVATE
    cached_pages.cpp
    inspector.cpp
    measures.cpp)
