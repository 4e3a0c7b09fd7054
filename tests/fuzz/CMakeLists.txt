# The ordinary test build compiles the targets too, so that they are linted and keep up with the parsers.
add_library(kvscope_fuzz_targets OBJECT fuzz_targets.cpp)
target_compile_options(kvscope_fuzz_targets PRIVATE -O0)
target_link_libraries(kvscope_fuzz_targets PUBLIC kvscope_core kvscope_jinja)

if(KVSCOPE_FUZZ)
    add_executable(kvscope-fuzz)
    target_link_libraries(kvscope-fuzz PRIVATE kvscope_fuzz_targets)
    target_link_options(kvscope-fuzz PRIVATE -fsanitize=fuzzer)
elseif(KVSCOPE_SANITIZE)
    set_target_properties(kvscope_fuzz_targets PROPERTIES EXCLUDE_FROM_ALL ON)  # nothing would run them
endif()
