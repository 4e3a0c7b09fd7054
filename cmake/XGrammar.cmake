# Defines the target XGrammar::XGrammar from the copy that packaging/xgrammar has built.

set(KVSCOPE_XGRAMMAR "" CACHE PATH "Where packaging/xgrammar was installed; by default, the cache of ./dev")

block()
    if(KVSCOPE_XGRAMMAR)
        set(folder ${KVSCOPE_XGRAMMAR})
    elseif(NOT "$ENV{XDG_CACHE_HOME}" STREQUAL "")
        set(folder $ENV{XDG_CACHE_HOME}/kvscope/xgrammar)
    elseif(NOT "$ENV{HOME}" STREQUAL "")
        set(folder $ENV{HOME}/.cache/kvscope/xgrammar)
    else()
        set(folder ${PROJECT_SOURCE_DIR}/.cache/kvscope/xgrammar)
    endif()

    if(CMAKE_CROSSCOMPILING AND NOT KVSCOPE_XGRAMMAR)
        message(FATAL_ERROR "A cross build needs its own copy of XGrammar. Name its folder in KVSCOPE_XGRAMMAR.")
    elseif(NOT EXISTS ${folder}/lib/libxgrammar.a)
        message(FATAL_ERROR "KVScope needs XGrammar, and ${folder} has no lib/libxgrammar.a. "
                            "Run ./dev build to get it, or name another copy in KVSCOPE_XGRAMMAR.")
    endif()
    message(STATUS "XGrammar: ${folder}")
    add_library(XGrammar::XGrammar STATIC IMPORTED)
    set_target_properties(XGrammar::XGrammar PROPERTIES
        IMPORTED_LOCATION ${folder}/lib/libxgrammar.a
        INTERFACE_INCLUDE_DIRECTORIES ${folder}/include
        INTERFACE_LINK_LIBRARIES Threads::Threads)
endblock()
