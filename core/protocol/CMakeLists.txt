target_sources(kvscope_core PRIVATE
    answer_parts.cpp
    cache_miss.cpp
    command.cpp
    diagnoses.cpp
    fault.cpp
    findings.cpp
    json_lines.cpp
    json_values.cpp
    option_table.cpp
    options.cpp
    prompt_layout.cpp
    script_run.cpp
    step_record.cpp)
