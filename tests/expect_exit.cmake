# Run with -P: runs PROGRAM with the list ARGUMENTS, and fails unless it exits with EXIT_CODE and prints something that
# matches OUTPUT. CTest's own PASS_REGULAR_EXPRESSION would ignore the exit code.

execute_process(COMMAND ${PROGRAM} ${ARGUMENTS} RESULT_VARIABLE result OUTPUT_VARIABLE text ERROR_VARIABLE text)
if(NOT result STREQUAL EXIT_CODE OR NOT text MATCHES "${OUTPUT}")
    message(FATAL_ERROR "Expected exit code ${EXIT_CODE} and '${OUTPUT}', but got ${result} and:\n${text}")
endif()
