# kvscope_pytorch_test(NAME RELEASE ARGS…): runs `python ARGS` with that release of Transformers, or skips without one.
function(kvscope_pytorch_test name release)
    add_test(NAME ${name} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/with_pytorch.sh ${name} ${release} ${ARGN})
    set(home ${PROJECT_BINARY_DIR}/tests/homes/${name})
    set_tests_properties(${name} PROPERTIES
        SKIP_RETURN_CODE 77
        ENVIRONMENT "XDG_CONFIG_HOME=${home}/config;XDG_DATA_HOME=${home}/data;XDG_STATE_HOME=${home}/state")
endfunction()

foreach(release current 4.51.3 4.42.4)
    kvscope_pytorch_test(explain_scripts_test_${release} ${release} ${CMAKE_CURRENT_SOURCE_DIR}/explain_scripts_test.py
        $<TARGET_FILE:kvscope-cli> ${CMAKE_CURRENT_BINARY_DIR}/${release})
endforeach()

foreach(release current 4.42.4)
    kvscope_pytorch_test(recorder_test_${release} ${release}
        -m unittest discover --start-directory ${PROJECT_SOURCE_DIR}/python/tests)
endforeach()
