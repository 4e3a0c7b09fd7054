target_sources(kvscope_core PRIVATE
    catalogue.cpp describe.cpp disk_models.cpp find_outline.cpp fit.cpp folders.cpp hub_lookup.cpp plan.cpp)

set(catalogueFile ${PROJECT_SOURCE_DIR}/resources/catalogue.json)
file(READ ${catalogueFile} catalogue)
file(CONFIGURE OUTPUT catalogue.inc CONTENT "R\"json(@catalogue@)json\"\n" @ONLY)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${catalogueFile})
set_source_files_properties(catalogue.cpp TARGET_DIRECTORY kvscope_core
    PROPERTIES INCLUDE_DIRECTORIES ${CMAKE_CURRENT_BINARY_DIR})
