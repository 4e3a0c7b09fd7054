target_sources(kvscope_core PRIVATE
    bug_report.cpp
    cache_miss.cpp
    capture_reader.cpp
    capture_writer.cpp
    environment.cpp
    fault.cpp
    fault_captures.cpp
    json_lines.cpp
    json_values.cpp
    npy.cpp
    prompt_layout.cpp)
