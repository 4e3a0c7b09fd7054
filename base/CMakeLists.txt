add_library(kvscope_base STATIC
    error.cpp files.cpp log.cpp program_run.cpp text_encoding.cpp units.cpp utf8.cpp platform/file_version.cpp)
target_include_directories(kvscope_base PUBLIC .)
target_compile_definitions(kvscope_base PUBLIC KVSCOPE_VERSION="${PROJECT_VERSION}")
target_link_libraries(kvscope_base
    PUBLIC fmt::fmt Threads::Threads
    PRIVATE spdlog::spdlog PkgConfig::Utf8Proc ${CMAKE_DL_LIBS})

if(WIN32)
    set(platform file_lock input_stream interrupt mapped_file paths shared_library sockets system terminal)
    list(TRANSFORM platform REPLACE ".+" "platform/\\0_windows.cpp")
    target_sources(kvscope_base PRIVATE ${platform} platform/windows_api.cpp)
    target_link_libraries(kvscope_base PRIVATE cfgmgr32 ntdll version ws2_32)
else()
    set(platform file_lock input_stream mapped_file paths sockets terminal)
    list(TRANSFORM platform REPLACE ".+" "platform/\\0_posix.cpp")
    target_sources(kvscope_base PRIVATE ${platform} platform/posix.cpp)
endif()
