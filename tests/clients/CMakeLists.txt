# `./dev test` sets KVSCOPE_CLIENTS_PYTHON to a Python that has the packages of packaging/dependencies/clients.txt.
add_test(NAME official_clients_test
    COMMAND sh -c [[exec "${KVSCOPE_CLIENTS_PYTHON:-python3}" "$@"]] sh
        ${CMAKE_CURRENT_SOURCE_DIR}/official_clients_test.py $<TARGET_FILE:kvscope-cli>)
set_tests_properties(official_clients_test PROPERTIES
    SKIP_RETURN_CODE 77
    ENVIRONMENT XDG_STATE_HOME=${PROJECT_BINARY_DIR}/tests/homes/official_clients_test/state)
