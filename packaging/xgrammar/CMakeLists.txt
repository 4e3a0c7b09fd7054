# Builds and installs the part of XGrammar that KVScope uses: its EBNF reader, compiler and matcher.
# XGRAMMAR_SOURCE is the unpacked source package. ./dev runs this once, for all presets.
cmake_minimum_required(VERSION 3.25)
project(KVScopeXGrammar LANGUAGES CXX)

set(XGRAMMAR_SOURCE "" CACHE PATH "XGrammar's source package, unpacked")
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

set(sources
    compiled_grammar earley_parser fsm fsm_builder grammar grammar_builder grammar_compiler grammar_functor
    grammar_matcher grammar_parser grammar_printer suffix_automata support/recursion_guard testing tokenizer_info)
list(TRANSFORM sources REPLACE ".+" "${XGRAMMAR_SOURCE}/cpp/\\0.cc")

add_library(xgrammar STATIC ${sources} hooks.cc)
target_compile_options(xgrammar PRIVATE -O2)
target_compile_definitions(xgrammar PRIVATE XGRAMMAR_ENABLE_CPPTRACE=0 XGRAMMAR_LOG_CUSTOMIZE=1)
target_include_directories(xgrammar SYSTEM PRIVATE
    ${XGRAMMAR_SOURCE}/cpp
    ${XGRAMMAR_SOURCE}/include
    ${XGRAMMAR_SOURCE}/3rdparty/dlpack/include
    ${XGRAMMAR_SOURCE}/3rdparty/picojson)

install(TARGETS xgrammar DESTINATION lib)
install(DIRECTORY ${XGRAMMAR_SOURCE}/include/xgrammar ${XGRAMMAR_SOURCE}/3rdparty/dlpack/include/dlpack
    DESTINATION include)

# DLPack is under XGrammar's own licence. That of picojson is the comment that opens its header.
file(READ ${XGRAMMAR_SOURCE}/3rdparty/picojson/picojson.h header)
string(FIND "${header}" "*/" end)
string(SUBSTRING "${header}" 0 ${end} notice)
file(WRITE ${PROJECT_BINARY_DIR}/picojson.txt "${notice}*/\n")
install(FILES ${XGRAMMAR_SOURCE}/LICENSE ${XGRAMMAR_SOURCE}/NOTICE ${PROJECT_BINARY_DIR}/picojson.txt
    DESTINATION notices)
