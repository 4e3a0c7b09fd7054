add_library(kvscope_test_shell STATIC shell.cpp)
target_link_libraries(kvscope_test_shell PUBLIC kvscope_model_support)
kvscope_use_test_headers(kvscope_test_shell kvscope_core_test_headers)
target_compile_definitions(kvscope_test_shell
    PRIVATE KVSCOPE_CLI="$<TARGET_FILE:kvscope-cli>" PUBLIC KVSCOPE_EMULATOR="${emulatorFolder}")
add_dependencies(kvscope_test_shell kvscope-cli)

kvscope_test(cli_test SOURCES cli_test.cpp LIBRARIES kvscope_test_shell)
kvscope_test(cli_batch_test SOURCES batch_test.cpp LIBRARIES kvscope_test_shell)
kvscope_test(cli_bench_test SOURCES bench_test.cpp LIBRARIES kvscope_test_shell)
kvscope_test(cli_faults_test SOURCES faults_test.cpp LIBRARIES kvscope_test_shell)
kvscope_test(cli_placement_test SOURCES placement_test.cpp LIBRARIES kvscope_test_shell)
kvscope_test(cli_request_test SOURCES request_test.cpp LIBRARIES kvscope_test_shell)
kvscope_test(cli_scoring_test SOURCES scoring_test.cpp LIBRARIES kvscope_test_shell)
kvscope_test(cli_selftest_test SOURCES selftest_test.cpp LIBRARIES kvscope_test_shell)
set_tests_properties(cli_selftest_test PROPERTIES COST 100)  # it is long, so it starts first
# Qt Network's own macro would rule out the precompiled headers.
kvscope_test(cli_serve_test SOURCES serve_test.cpp LIBRARIES kvscope_test_shell $<LINK_ONLY:Qt6::Network>)

if(emulatorFolder AND NOT KVSCOPE_SANITIZE)  # a sanitised program is too large for the kit
    add_test(NAME gpu_kit_test
        COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/gpu_kit_test.sh $<TARGET_FILE:kvscope-cli> ${emulatorFolder})
endif()
