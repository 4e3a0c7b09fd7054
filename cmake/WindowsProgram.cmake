# kvscope_windows_program(TARGET DESCRIPTION): what a program needs on Windows. Elsewhere it does nothing.

if(WIN32)
    enable_language(RC)
    add_compile_definitions(NOMINMAX WIN32_LEAN_AND_MEAN _WIN32_WINNT=0x0A00)
    add_compile_definitions(PCRE2_STATIC UTF8PROC_STATIC)  # their pkg-config files do not say so
    # std::stop_callback waits on a semaphore, and MinGW's own kind can miss its release.
    add_compile_definitions(_GLIBCXX_USE_POSIX_SEMAPHORE=1)
endif()

function(kvscope_windows_program target description)
    if(NOT WIN32)
        return()
    endif()
    set(resources ${PROJECT_SOURCE_DIR}/resources)
    configure_file(${resources}/windows/program.rc.in ${target}.rc @ONLY)
    set(script ${CMAKE_CURRENT_BINARY_DIR}/${target}.rc)
    set_source_files_properties(${script} PROPERTIES
        OBJECT_DEPENDS "${resources}/windows/kvscope.manifest;${resources}/icons/kvscope.ico")
    target_sources(${target} PRIVATE ${script})
    # The parsers' limits on nesting are set for the 8 MiB that each thread has on Linux.
    target_link_options(${target} PRIVATE LINKER:--stack,8388608)
endfunction()
