# Finds the libraries that KVScope uses. All but CUDA and XGrammar are Debian 12 packages; for Windows,
# packaging/windows/libraries.sh builds them.

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
find_package(fmt REQUIRED)
find_package(spdlog REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(CLI11 REQUIRED)
find_package(Boost 1.74 REQUIRED)  # only the headers of Asio and Beast
if(WIN32)
    find_package(CURL REQUIRED CONFIG)  # which knows what the static library needs
else()
    find_package(CURL REQUIRED)
endif()
pkg_check_modules(Highway REQUIRED IMPORTED_TARGET libhwy)
pkg_check_modules(Nettle REQUIRED IMPORTED_TARGET nettle)
pkg_check_modules(SentencePiece REQUIRED IMPORTED_TARGET sentencepiece)
pkg_check_modules(Pcre2 REQUIRED IMPORTED_TARGET libpcre2-8)
pkg_check_modules(Utf8Proc REQUIRED IMPORTED_TARGET libutf8proc)
include(XGrammar)

if(KVSCOPE_GUI)
    find_package(Qt6 6.4 REQUIRED COMPONENTS Widgets)
    if(NOT WIN32)
        find_package(Qt6 6.4 REQUIRED COMPONENTS DBus)
    endif()
endif()
if(KVSCOPE_TESTS)
    find_package(Qt6 6.4 REQUIRED COMPONENTS Test Network)
endif()
