# In a unity build, the test programs share precompiled headers: one set with Qt Widgets, and one without.

# kvscope_test_headers(NAME LIBRARIES…): makes a set, for the programs that link these libraries.
function(kvscope_test_headers name)
    add_library(${name} INTERFACE)
    target_link_libraries(${name} INTERFACE ${ARGN})
    # Test code takes longer to optimise than to run. Qt gives the two macros another value in each folder, for
    # QFINDTESTDATA alone, and GCC refuses a header that was precompiled with other macros.
    target_compile_options(${name} INTERFACE -O0 -UQT_TESTCASE_BUILDDIR -UQT_TESTCASE_SOURCEDIR)
    if(KVSCOPE_SANITIZE MATCHES "undefined")
        # UBSan's messages take a fifth of the time to compile a test. In their place, a failed check runs an illegal
        # instruction, whose stack ASan prints. GCC cannot check dynamic types that way, so it leaves that out here.
        target_compile_options(${name} INTERFACE -fsanitize-undefined-trap-on-error)
    endif()
    if(CMAKE_UNITY_BUILD)
        file(CONFIGURE OUTPUT ${name}.cpp CONTENT "")
        add_library(${name}_precompiled OBJECT ${CMAKE_CURRENT_BINARY_DIR}/${name}.cpp)
        set_source_files_properties(${CMAKE_CURRENT_BINARY_DIR}/${name}.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
        target_link_libraries(${name}_precompiled PRIVATE ${name})
        target_precompile_headers(${name}_precompiled PRIVATE ${PROJECT_SOURCE_DIR}/tests/support/common_headers.h)
    endif()
endfunction()

function(kvscope_use_test_headers target name)
    target_link_libraries(${target} PRIVATE ${name})
    if(CMAKE_UNITY_BUILD)
        target_precompile_headers(${target} REUSE_FROM ${name}_precompiled)
        target_compile_options(${target} PRIVATE -Wno-error=invalid-pch)  # a refused header costs only time
        set_source_files_properties(${CMAKE_CURRENT_BINARY_DIR}/${target}_autogen/mocs_compilation.cpp
            PROPERTIES SKIP_PRECOMPILE_HEADERS ON)  # it is empty
    endif()
endfunction()
