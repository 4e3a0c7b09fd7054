# The portable zip, and the installer, which finish.cmake makes of the same files.

set(programFolder .)
set(manualFolder .)
list(GET CMAKE_FIND_ROOT_PATH 0 libraries)  # what libraries.sh has built

install(FILES ${PROJECT_SOURCE_DIR}/LICENSE DESTINATION . RENAME LICENSE.txt)
install(FILES ${libraries}/bin/Qt6Core.dll ${libraries}/bin/Qt6Gui.dll ${libraries}/bin/Qt6Widgets.dll
    ${libraries}/bin/libnettle-8.dll DESTINATION .)
install(FILES ${CPACK_KVSCOPE_QT_PLUGINS}/platforms/qwindows.dll DESTINATION platforms)
foreach(name libgcc_s_seh-1.dll libstdc++-6.dll libwinpthread-1.dll)
    execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-file-name=${name}
        OUTPUT_VARIABLE file OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
    file(REAL_PATH ${file} file)
    install(FILES ${file} DESTINATION .)
endforeach()

install(DIRECTORY ${libraries}/notices/ DESTINATION third-party)
install(FILES ${PROJECT_SOURCE_DIR}/packaging/dependencies/windows.txt DESTINATION third-party RENAME sources.txt)
foreach(package gcc-mingw-w64-base mingw-w64-common)
    install(FILES /usr/share/doc/${package}/copyright DESTINATION third-party RENAME ${package}.txt)
endforeach()

set(CPACK_GENERATOR ZIP)
set(CPACK_PACKAGE_FILE_NAME kvscope-${PROJECT_VERSION}-windows-x86_64)
set(CPACK_PRE_BUILD_SCRIPTS ${CMAKE_CURRENT_LIST_DIR}/finish.cmake)
set(CPACK_KVSCOPE_STRIP ${CMAKE_STRIP})

# No part of a package: try.sh runs it under Wine.
find_package(Qt6 REQUIRED COMPONENTS Test)
set(tests ${PROJECT_SOURCE_DIR}/tests)
add_executable(platform_test ${tests}/core/platform_test.cpp ${tests}/support/test_support.cpp)
set_target_properties(platform_test PROPERTIES AUTOMOC ON)
target_include_directories(platform_test PRIVATE ${tests})
target_compile_definitions(platform_test PRIVATE KVSCOPE_FIXTURES="${tests}/fixtures")
target_link_libraries(platform_test PRIVATE kvscope_base Qt6::Test)
kvscope_windows_program(platform_test "KVScope's tests of Windows")
