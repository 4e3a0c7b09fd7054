target_sources(kvscope_core PRIVATE
    cache_miss.cpp
    fault.cpp
    json_lines.cpp
    json_values.cpp
    option_table.cpp
    options.cpp
    prompt_layout.cpp
    selftest_report.cpp)
