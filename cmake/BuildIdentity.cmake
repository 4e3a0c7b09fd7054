# Sets buildIdentity to a digest of all that decides the CPU's numbers. A replay compares bit for bit only with a
# capture that has the same one.

file(GLOB numericSources
    ${PROJECT_SOURCE_DIR}/kernels/*.h
    ${PROJECT_SOURCE_DIR}/kernels/cpu/*.h
    ${PROJECT_SOURCE_DIR}/kernels/cpu/*.cpp
    ${PROJECT_SOURCE_DIR}/core/layers/*.cpp
    ${PROJECT_SOURCE_DIR}/core/model/config.cpp
    ${PROJECT_SOURCE_DIR}/core/model/spec.cpp
    ${PROJECT_SOURCE_DIR}/core/model/weights.cpp)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${numericSources})

set(buildIdentity ${PROJECT_VERSION} ${CMAKE_SYSTEM_NAME} ${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION}
    ${CMAKE_BUILD_TYPE} ${CMAKE_CXX_FLAGS} ${Highway_VERSION})
foreach(source IN LISTS numericSources)
    file(SHA256 ${source} digest)
    list(APPEND buildIdentity ${digest})
endforeach()
string(SHA256 buildIdentity "${buildIdentity}")
string(SUBSTRING ${buildIdentity} 0 12 buildIdentity)
