# Language level, warnings and sanitizers for every target.

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
# Assertions guard our own invariants and are cheap, so they stay on.
set(CMAKE_CXX_FLAGS_RELEASE "-O2")

# The presets turn unity builds on, since a source's headers take longer to compile than the source. CMake leaves out
# each source that has options of its own.
set(CMAKE_UNITY_BUILD_BATCH_SIZE 24 CACHE STRING "Sources in one unit of a unity build; 0 for the whole target")

find_program(KVSCOPE_CCACHE ccache)
if(KVSCOPE_CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
    # By default, ccache keeps nothing that uses a precompiled header.
    set(CMAKE_CXX_COMPILER_LAUNCHER ${CMAKE_COMMAND} -E env CCACHE_SLOPPINESS=pch_defines,time_macros ${KVSCOPE_CCACHE})
endif()

# A compiler that fuses a multiply and an add in one loop but not in its twin would break bit-identical results.
add_compile_options(-ffp-contract=off -Wall -Wextra -Wshadow -Wno-missing-field-initializers)
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
    # GCC 12 reports overlapping copies inside std::string's own operator+.
    add_compile_options(-Wno-restrict)
endif()
if(KVSCOPE_WERROR)
    add_compile_options(-Werror)
endif()
if(KVSCOPE_SANITIZE)
    add_compile_options(-fsanitize=${KVSCOPE_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
    add_link_options(-fsanitize=${KVSCOPE_SANITIZE})
endif()
if(KVSCOPE_SANITIZE MATCHES "address")
    # The sanitizers' tables hold millions of addresses, which a movable program would have to adjust at every start.
    add_link_options($<$<STREQUAL:$<TARGET_PROPERTY:TYPE>,EXECUTABLE>:-no-pie>)
endif()
