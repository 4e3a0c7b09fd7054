kvscope_test(gui_state_test SOURCES state_test.cpp LIBRARIES kvscope_gui)
kvscope_test(gui_panels_test SOURCES panels_test.cpp LIBRARIES kvscope_gui ENVIRONMENT QT_QPA_PLATFORM=offscreen)
kvscope_test(gui_window_test SOURCES window_test.cpp LIBRARIES kvscope_gui Qt6::Network
    ENVIRONMENT QT_QPA_PLATFORM=offscreen)
kvscope_test(gui_steering_test SOURCES steering_test.cpp LIBRARIES kvscope_gui ENVIRONMENT QT_QPA_PLATFORM=offscreen)
kvscope_test(gui_faults_test SOURCES faults_test.cpp LIBRARIES kvscope_gui ENVIRONMENT QT_QPA_PLATFORM=offscreen)
kvscope_test(gui_library_test SOURCES library_test.cpp LIBRARIES kvscope_gui kvscope_fake_hub
    ENVIRONMENT QT_QPA_PLATFORM=offscreen)
kvscope_test(gui_layers_test SOURCES layers_test.cpp LIBRARIES kvscope_gui ENVIRONMENT QT_QPA_PLATFORM=offscreen)
kvscope_test(gui_shell_test SOURCES shell_test.cpp LIBRARIES kvscope_gui ENVIRONMENT QT_QPA_PLATFORM=offscreen)
kvscope_test(gui_models_test SOURCES models_test.cpp LIBRARIES kvscope_gui ENVIRONMENT QT_QPA_PLATFORM=offscreen)
kvscope_test(gui_candidates_test SOURCES candidates_test.cpp LIBRARIES kvscope_gui
    ENVIRONMENT QT_QPA_PLATFORM=offscreen)
kvscope_test(gui_history_test SOURCES history_test.cpp LIBRARIES kvscope_gui ENVIRONMENT QT_QPA_PLATFORM=offscreen)
kvscope_test(gui_timeline_test SOURCES timeline_test.cpp LIBRARIES kvscope_gui ENVIRONMENT QT_QPA_PLATFORM=offscreen)
kvscope_test(gui_chat_test SOURCES chat_test.cpp LIBRARIES kvscope_gui ENVIRONMENT QT_QPA_PLATFORM=offscreen)
kvscope_test(gui_markdown_test SOURCES markdown_test.cpp LIBRARIES kvscope_gui ENVIRONMENT QT_QPA_PLATFORM=offscreen)
kvscope_test(gui_requests_test SOURCES requests_test.cpp LIBRARIES kvscope_gui Qt6::Network
    ENVIRONMENT QT_QPA_PLATFORM=offscreen)
kvscope_test(gui_script_test SOURCES script_test.cpp LIBRARIES kvscope_gui ENVIRONMENT QT_QPA_PLATFORM=offscreen)
kvscope_test(gui_drafts_test SOURCES drafts_test.cpp LIBRARIES kvscope_gui ENVIRONMENT QT_QPA_PLATFORM=offscreen)
target_compile_definitions(gui_drafts_test PRIVATE KVSCOPE_WINDOW="$<TARGET_FILE:kvscope>")
add_dependencies(gui_drafts_test kvscope)
if(emulatorFolder)
    add_dependencies(gui_models_test kvscope_emulator)
    add_test(NAME gui_models_test_emulated COMMAND gui_models_test gpusAreListedAndASplitIsShown)
    get_test_property(gui_models_test ENVIRONMENT environment)
    set_tests_properties(gui_models_test_emulated PROPERTIES
        ENVIRONMENT "${environment};KVSCOPE_TEST_DEVICE=cuda;KVSCOPE_EMU_DEVICES=2;LD_LIBRARY_PATH=${emulatorFolder}")

    add_dependencies(gui_window_test kvscope_emulator)
    add_test(NAME gui_window_test_old_driver COMMAND gui_window_test theFallbackBannerNeedsAGpuAndLasts)
    get_test_property(gui_window_test ENVIRONMENT environment)
    set_tests_properties(gui_window_test_old_driver
        PROPERTIES ENVIRONMENT "${environment};KVSCOPE_EMU_DRIVER_VERSION=11040;LD_LIBRARY_PATH=${emulatorFolder}")

    # The empty files hide any cuBLAS that this machine has on the loader's path.
    set(driverAlone ${CMAKE_CURRENT_BINARY_DIR}/driver-alone)
    file(WRITE ${driverAlone}/libcublas.so.12 "")
    file(WRITE ${driverAlone}/libcublas.so.13 "")
    file(CREATE_LINK ${emulatorFolder}/libcuda.so.1 ${driverAlone}/libcuda.so.1 SYMBOLIC)
    add_dependencies(gui_shell_test kvscope_emulator)
    add_test(NAME gui_shell_test_emulated
        COMMAND gui_shell_test aGpuWithoutCublasSaysWhatItWouldAddAndRemembersItsFolder)
    get_test_property(gui_shell_test ENVIRONMENT environment)
    set_tests_properties(gui_shell_test_emulated PROPERTIES ENVIRONMENT
        "${environment};CUDA_HOME=;CUDA_PATH=;KVSCOPE_TEST_CUBLAS=${emulatorFolder};LD_LIBRARY_PATH=${driverAlone}")

    # Each of these runs one function in the setting that it needs, so a skip means that the setting is broken.
    set_tests_properties(gui_models_test_emulated gui_window_test_old_driver gui_shell_test_emulated
        PROPERTIES FAIL_REGULAR_EXPRESSION "SKIP +:")
endif()

# Runs the window's program with the remaining arguments, and checks its exit code and its output. It needs no display.
function(kvscope_launch_test name exitCode output)
    add_test(NAME ${name} COMMAND ${CMAKE_COMMAND} -DPROGRAM=$<TARGET_FILE:kvscope> "-DARGUMENTS=${ARGN}"
        -DEXIT_CODE=${exitCode} "-DOUTPUT=${output}" -P ${PROJECT_SOURCE_DIR}/tests/expect_exit.cmake)
endfunction()

kvscope_launch_test(gui_help 0 "--model MODEL" --help)
kvscope_launch_test(gui_bad_remote 2 "kvscope: --device is a setting" --remote 127.0.0.1:1 --device cpu)
kvscope_launch_test(gui_bad_usage 2 "kvscope: Cache cannot be \"some\"" --cache some)
file(WRITE ${CMAKE_CURRENT_BINARY_DIR}/cut.kvcap "{\"format\": \"kvcap\", \"vers")
kvscope_launch_test(gui_bad_capture 2 "cut.kvcap.*The capture is damaged"
    --device cpu ${CMAKE_CURRENT_BINARY_DIR}/cut.kvcap)
file(WRITE ${CMAKE_CURRENT_BINARY_DIR}/other.kvrec "{\"format\": \"other\"}\n")
kvscope_launch_test(gui_bad_recording 2 "kvscope: .*other.kvrec" ${CMAKE_CURRENT_BINARY_DIR}/other.kvrec)
