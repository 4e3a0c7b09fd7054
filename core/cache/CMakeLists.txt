target_sources(kvscope_core PRIVATE
    checkpoint_budget.cpp
    page_pool.cpp
    page_tables.cpp
    prefix_index.cpp
    state_table.cpp)
