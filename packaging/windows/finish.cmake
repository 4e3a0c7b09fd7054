# CPack runs this on the installed files, before it zips them. It makes the installer too: CPack's own NSIS script
# installs for all users, and needs an administrator.

set(files ${CPACK_TEMPORARY_INSTALL_DIRECTORY})
file(GLOB_RECURSE libraries ${files}/*.dll)
execute_process(COMMAND ${CPACK_KVSCOPE_STRIP} ${libraries} COMMAND_ERROR_IS_FATAL ANY)

# The uninstaller removes these by name, each folder after what is in it, and so nothing that the user has put there.
file(GLOB_RECURSE entries LIST_DIRECTORIES true RELATIVE ${files} ${files}/*)
list(SORT entries ORDER DESCENDING)
set(removals "")
foreach(entry IN LISTS entries)
    string(REPLACE / \\ name ${entry})
    if(IS_DIRECTORY ${files}/${entry})
        string(APPEND removals "RMDir \"$INSTDIR\\${name}\"\n")
    else()
        string(APPEND removals "Delete \"$INSTDIR\\${name}\"\n")
    endif()
endforeach()
file(WRITE ${CPACK_TOPLEVEL_DIRECTORY}/removals.nsh "${removals}")

set(installer ${CPACK_OUTPUT_FILE_PREFIX}/${CPACK_PACKAGE_FILE_NAME}-setup.exe)
file(MAKE_DIRECTORY ${CPACK_OUTPUT_FILE_PREFIX})
execute_process(
    COMMAND makensis -V2 -WX -DVERSION=${CPACK_PACKAGE_VERSION} -DFILES=${files} -DINSTALLER=${installer}
        -DREMOVALS=${CPACK_TOPLEVEL_DIRECTORY}/removals.nsh -DICON=${CPACK_KVSCOPE_SOURCE}/resources/icons/kvscope.ico
        ${CMAKE_CURRENT_LIST_DIR}/installer.nsi
    COMMAND_ERROR_IS_FATAL ANY)
