target_sources(kvscope_core PRIVATE
    answer_requests.cpp
    local_backend.cpp
    request_runner.cpp
    side_requests.cpp)
