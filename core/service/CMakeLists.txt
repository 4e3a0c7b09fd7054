target_sources(kvscope_core PRIVATE
    answer_requests.cpp
    local_backend.cpp
    side_requests.cpp)
