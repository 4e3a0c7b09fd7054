# What the packages hold. The presets package-linux and package-windows turn this on; docs/install.md is the manual.

if(NOT KVSCOPE_GUI OR NOT TARGET kvscope_cuda_headers)
    message(FATAL_ERROR "A package needs the window and CUDA; what is missing is said above. ./dev package gets them.")
endif()
if(CMAKE_CXX_FLAGS MATCHES "(^| )(-march=|-mtune=native|-mavx|-mfma|-mbmi|-mf16c|-msse[34]|-mssse3)")
    message(FATAL_ERROR "A package must run on every x86-64 processor, but the compiler's flags are "
                        "\"${CMAKE_CXX_FLAGS}\". Remove ${CMAKE_MATCH_2}… from CMAKE_CXX_FLAGS.")
endif()

set(CPACK_PACKAGE_NAME kvscope)
set(CPACK_PACKAGE_VENDOR "The KVScope contributors")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "workbench for local language models")
set(CPACK_OUTPUT_FILE_PREFIX ${PROJECT_SOURCE_DIR}/dist)
set(CPACK_STRIP_FILES ON)
set(CPACK_THREADS 0)
set(CPACK_VERBATIM_VARIABLES ON)
# Each system's finish.cmake adds to the installed files before they are packed.
set(CPACK_KVSCOPE_SOURCE ${PROJECT_SOURCE_DIR})
set(CPACK_KVSCOPE_QT_PLUGINS ${QT6_INSTALL_PREFIX}/${QT6_INSTALL_PLUGINS})

if(WIN32)
    include(windows/package.cmake)
else()
    include(linux/package.cmake)
endif()

install(TARGETS kvscope kvscope-cli DESTINATION ${programFolder})
install(FILES ${PROJECT_SOURCE_DIR}/README.md ${PROJECT_SOURCE_DIR}/CHANGELOG.md ${PROJECT_SOURCE_DIR}/CONTRIBUTING.md
    DESTINATION ${manualFolder})
install(DIRECTORY ${PROJECT_SOURCE_DIR}/docs DESTINATION ${manualFolder})

get_target_property(xgrammarHeaders XGrammar::XGrammar INTERFACE_INCLUDE_DIRECTORIES)
install(DIRECTORY ${xgrammarHeaders}/../notices/ DESTINATION ${manualFolder}/third-party/xgrammar)
install(FILES third-party.md DESTINATION ${manualFolder}/third-party RENAME README.md)
install(FILES ggml-license.txt DESTINATION ${manualFolder}/third-party RENAME ggml.txt)

include(CPack)
