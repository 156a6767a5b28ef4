find_package(fmt REQUIRED)
find_package(ZLIB REQUIRED)
pkg_check_modules(RAPIDJSON REQUIRED IMPORTED_TARGET RapidJSON)
find_library(MD_LIBRARY NAMES libmd.a md REQUIRED)  # Linked in, so that a run needs no package for it.

snug_component(base LIBRARIES PkgConfig::RAPIDJSON ZLIB::ZLIB ${MD_LIBRARY})
target_link_libraries(snug_base PUBLIC fmt::fmt Threads::Threads)
# RapidJSON 1.1 adds to a null pointer to learn that its stack is empty.
set_source_files_properties(json_text.cpp PROPERTIES COMPILE_OPTIONS -fno-sanitize=pointer-overflow)
