# A test of the engine: it runs on the CPU, and once more on the emulated GPU.
function(kvscope_engine_test source)
    cmake_path(GET source STEM name)
    kvscope_test(${name} SOURCES ${source} ${ARGN} LIBRARIES kvscope_model_support PkgConfig::Highway)
    if(emulatorFolder)
        add_dependencies(${name} kvscope_emulator)
        add_test(NAME ${name}_emulated COMMAND ${name})
        set_tests_properties(${name}_emulated PROPERTIES
            COST 100  # the long ones start first
            ENVIRONMENT "XDG_STATE_HOME=${PROJECT_BINARY_DIR}/tests/state;KVSCOPE_TEST_DEVICE=cuda;LD_LIBRARY_PATH=${emulatorFolder}")
    endif()
endfunction()

add_subdirectory(text/chat)
add_subdirectory(text/tokenizer)
add_subdirectory(grammar)
add_subdirectory(hub)
add_subdirectory(library)
add_subdirectory(engine)
add_subdirectory(capture)
add_subdirectory(model)
add_subdirectory(model/adapters)
add_subdirectory(model/gguf)

kvscope_test(platform_test SOURCES platform_test.cpp LIBRARIES kvscope_base)
kvscope_test(conversation_test SOURCES chat/conversation_test.cpp LIBRARIES kvscope_core)
kvscope_test(option_table_test SOURCES protocol/option_table_test.cpp LIBRARIES kvscope_core)
kvscope_test(wire_test SOURCES server/wire_test.cpp LIBRARIES kvscope_model_support)
kvscope_test(page_tables_test SOURCES cache/page_tables_test.cpp LIBRARIES kvscope_core)
kvscope_test(remote_test SOURCES remote/remote_test.cpp LIBRARIES kvscope_model_support kvscope_fake_hub)
kvscope_test(selftest_test SOURCES diagnose/selftest_test.cpp LIBRARIES kvscope_core)

kvscope_engine_test(diagnose/diagnose_test.cpp)
kvscope_engine_test(inspect/inspect_test.cpp)
