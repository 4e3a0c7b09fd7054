target_sources(kvscope_core PRIVATE
    page_pool.cpp
    page_tables.cpp
    prefix_index.cpp)
