add_library(kvscope_test_support STATIC support/test_support.cpp)
target_include_directories(kvscope_test_support PUBLIC .)
target_compile_definitions(kvscope_test_support PRIVATE KVSCOPE_FIXTURES="${CMAKE_CURRENT_SOURCE_DIR}/fixtures")
target_compile_options(kvscope_test_support PRIVATE -O0)
target_link_libraries(kvscope_test_support PUBLIC kvscope_base Qt6::Test)
target_compile_definitions(kvscope_test_support PUBLIC QT_NO_KEYWORDS)  # or Qt would define `slots` away

include(TestHeaders)
kvscope_test_headers(kvscope_core_test_headers kvscope_test_support)
if(KVSCOPE_GUI)
    kvscope_test_headers(kvscope_gui_test_headers kvscope_test_support Qt6::Network Qt6::Widgets)
endif()

add_library(kvscope_model_support STATIC support/model_support.cpp)
kvscope_use_test_headers(kvscope_model_support kvscope_core_test_headers)
target_link_libraries(kvscope_model_support PUBLIC kvscope_test_support kvscope_core)
# QCOMPARE cannot print a value that converts to anything.
target_compile_definitions(kvscope_model_support PUBLIC JSON_USE_IMPLICIT_CONVERSIONS=0)

# Each test program links most of the product, which mold does in a quarter of the time.
include(CheckLinkerFlag)
check_linker_flag(CXX -fuse-ld=mold KVSCOPE_HAS_MOLD)
if(KVSCOPE_HAS_MOLD)
    add_link_options($<$<STREQUAL:$<TARGET_PROPERTY:TYPE>,EXECUTABLE>:-fuse-ld=mold>)
endif()

# kvscope_test(NAME SOURCES files… LIBRARIES targets… [ENVIRONMENT KEY=VALUE…]): one Qt Test program under CTest.
function(kvscope_test name)
    cmake_parse_arguments(PARSE_ARGV 1 test "" "" "SOURCES;LIBRARIES;ENVIRONMENT")
    add_executable(${name} ${test_SOURCES})
    set_target_properties(${name} PROPERTIES
        AUTOMOC ON UNITY_BUILD OFF RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
    if(kvscope_gui IN_LIST test_LIBRARIES)
        kvscope_use_test_headers(${name} kvscope_gui_test_headers)
    else()
        kvscope_use_test_headers(${name} kvscope_core_test_headers)
    endif()
    target_link_libraries(${name} PRIVATE ${test_LIBRARIES})
    add_test(NAME ${name} COMMAND ${name})
    set(home ${PROJECT_BINARY_DIR}/tests/homes/${name})  # so that it sees neither the user's files nor another test's
    list(APPEND test_ENVIRONMENT XDG_CONFIG_HOME=${home}/config XDG_DATA_HOME=${home}/data XDG_STATE_HOME=${home}/state)
    set_tests_properties(${name} PROPERTIES ENVIRONMENT "${test_ENVIRONMENT}")
endfunction()

add_subdirectory(emulator)
if(TARGET kvscope_emulator)
    set(emulatorFolder ${PROJECT_BINARY_DIR}/emulator)
endif()
add_subdirectory(kernels)
add_subdirectory(core)
add_subdirectory(cli)
if(NOT KVSCOPE_SANITIZE)
    add_subdirectory(clients)
    add_subdirectory(scripts)
endif()
if(KVSCOPE_GUI)
    add_subdirectory(gui)
    add_subdirectory(bench)
endif()
