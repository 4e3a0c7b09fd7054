target_sources(kvscope_core PRIVATE
    bug_report.cpp
    capture_reader.cpp
    capture_writer.cpp
    environment.cpp
    fault_captures.cpp
    script_run_builder.cpp
    script_run_reader.cpp)
