target_sources(kvscope_core PRIVATE
    admission.cpp event_inbox.cpp request_figures.cpp served_call.cpp served_request.cpp server.cpp server_metrics.cpp
    server_options.cpp)

# Boost is slow to optimise, and the sockets take little time, so its one source has a library and a level of its own.
kvscope_core_library(kvscope_http_listener http_listener.cpp)
target_compile_options(kvscope_http_listener PRIVATE $<$<CONFIG:Release>:-O1>)
target_link_libraries(kvscope_http_listener PRIVATE kvscope_support Boost::headers)
if(WIN32)
    target_link_libraries(kvscope_http_listener PRIVATE ws2_32 mswsock)
endif()
target_link_libraries(kvscope_core PRIVATE kvscope_http_listener PkgConfig::Nettle)

add_subdirectory(wire)
