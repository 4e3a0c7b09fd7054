target_sources(kvscope_core PRIVATE
    batch_line.cpp
    line_reader.cpp
    token_list.cpp)
