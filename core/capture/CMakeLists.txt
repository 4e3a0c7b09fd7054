target_sources(kvscope_core PRIVATE
    bug_report.cpp
    capture_reader.cpp
    capture_writer.cpp
    environment.cpp
    fault_captures.cpp)
