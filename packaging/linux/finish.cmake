# CPack runs this on the installed files, before it packs them.

if(CPACK_GENERATOR STREQUAL TXZ)
    execute_process(COMMAND ${CMAKE_CURRENT_LIST_DIR}/bundle.sh ${CPACK_TEMPORARY_INSTALL_DIRECTORY}
        ${CPACK_KVSCOPE_QT_PLUGINS} COMMAND_ERROR_IS_FATAL ANY)
    return()
endif()

# Debian's policy asks for a changelog, and for a pointer to its own copy of the Apache licence.
set(manual ${CPACK_TEMPORARY_INSTALL_DIRECTORY}/usr/share/doc/kvscope)
execute_process(COMMAND date --rfc-email OUTPUT_VARIABLE date OUTPUT_STRIP_TRAILING_WHITESPACE)
file(WRITE ${manual}/changelog "kvscope (${CPACK_PACKAGE_VERSION}) stable; urgency=medium

  * KVScope ${CPACK_PACKAGE_VERSION}. The repository's history lists the changes.

 -- ${CPACK_PACKAGE_CONTACT}  ${date}
")
execute_process(COMMAND gzip --best --no-name ${manual}/changelog COMMAND_ERROR_IS_FATAL ANY)
file(APPEND ${manual}/copyright "
The programs hold third-party code, whose notices are in the folder third-party
beside this file. The Apache License 2.0, which covers some of it, is in
/usr/share/common-licenses/Apache-2.0.
")
