# The .deb and the tarball: the same files, to which finish.cmake adds what each needs.

set(programFolder bin)
set(manualFolder share/doc/kvscope)
set(resources ${PROJECT_SOURCE_DIR}/resources)

install(FILES ${resources}/linux/kvscope.desktop DESTINATION share/applications)
install(FILES ${resources}/linux/org.kvscope.KVScope.metainfo.xml DESTINATION share/metainfo)
install(FILES ${resources}/linux/kvscope-mime.xml DESTINATION share/mime/packages RENAME kvscope.xml)
install(FILES ${resources}/icons/kvscope.png DESTINATION share/icons/hicolor/256x256/apps)
install(FILES ${resources}/icons/kvscope.svg DESTINATION share/icons/hicolor/scalable/apps)
install(FILES ${PROJECT_SOURCE_DIR}/LICENSE DESTINATION ${manualFolder} RENAME copyright)
# Code from these packages' headers is compiled into the programs.
foreach(package libboost${Boost_VERSION_MAJOR}.${Boost_VERSION_MINOR}-dev libcli11-dev libfmt-dev libhwy-dev
        libspdlog-dev nlohmann-json3-dev)
    install(FILES /usr/share/doc/${package}/copyright DESTINATION ${manualFolder}/third-party RENAME ${package}.txt)
endforeach()

set(CPACK_GENERATOR DEB TXZ)
set(CPACK_PACKAGE_FILE_NAME kvscope-${PROJECT_VERSION}-linux-x86_64)
set(CPACK_PRE_BUILD_SCRIPTS ${CMAKE_CURRENT_LIST_DIR}/finish.cmake)
set(CPACK_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS
    OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)

# A package must name someone to write to: as for Debian's own tools, or else the last commit's author.
if(NOT "$ENV{DEBFULLNAME}" STREQUAL "" AND NOT "$ENV{DEBEMAIL}" STREQUAL "")
    set(CPACK_PACKAGE_CONTACT "$ENV{DEBFULLNAME} <$ENV{DEBEMAIL}>")
else()
    execute_process(COMMAND git -C ${PROJECT_SOURCE_DIR} log -1 "--format=%aN <%aE>"
        OUTPUT_VARIABLE CPACK_PACKAGE_CONTACT OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
endif()
if(NOT CPACK_PACKAGE_CONTACT)
    message(FATAL_ERROR "The .deb needs a maintainer, and git names none. Set DEBFULLNAME and DEBEMAIL.")
endif()

set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_COMPRESSION_TYPE xz)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
# What no ELF header names: Qt's X11 plugin, the authorities that downloads are checked against, and the icons' index.
set(CPACK_DEBIAN_PACKAGE_DEPENDS "qt6-qpa-plugins, ca-certificates, hicolor-icon-theme")
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "qt6-wayland")
set(CPACK_DEBIAN_PACKAGE_DESCRIPTION "\
KVScope runs a language model on an NVIDIA GPU or on the CPU. Beside the chat,
it shows every layer's KV cache and each token's logits as they are produced.
When decoding goes wrong, it names the first bad access and carries on.

This package has the window and the command line. A GPU needs NVIDIA driver 535
or newer, and nothing else.")
