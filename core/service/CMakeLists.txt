target_sources(kvscope_core PRIVATE
    inspection_queue.cpp
    worker.cpp)
