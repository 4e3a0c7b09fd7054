target_sources(kvscope_core PRIVATE
    remote_answer.cpp
    remote_backend.cpp
    remote_comparison.cpp
    remote_connection.cpp
    remote_queries.cpp
    remote_request.cpp)
