# The GPU kit's program: kvscope-cli's own objects, linked again with kernels for every architecture. It is built only
# when it is asked for, and changes nothing else in the build.

if(NOT TARGET kvscope_cuda_headers)
    return()
endif()

kvscope_add_fatbin(RELEASE)

# The linker takes this fatbin in place of the library's, which is an object of its own.
add_executable(kvscope-kit-cli EXCLUDE_FROM_ALL $<TARGET_OBJECTS:kvscope-cli> fatbin.cpp)
target_link_libraries(kvscope-kit-cli PRIVATE kvscope_core)
# Unlike the newer RUNPATH, an RPATH also serves the libraries' own libraries.
target_link_options(kvscope-kit-cli PRIVATE LINKER:--disable-new-dtags)
set_target_properties(kvscope-kit-cli PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR} BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH "$ORIGIN/../lib")
