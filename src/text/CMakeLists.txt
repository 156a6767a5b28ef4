pkg_check_modules(PCRE2 REQUIRED IMPORTED_TARGET libpcre2-8)
pkg_check_modules(UTF8PROC REQUIRED IMPORTED_TARGET libutf8proc)
pkg_check_modules(RAPIDJSON REQUIRED IMPORTED_TARGET RapidJSON)

snug_component(text USES base checkpoint LIBRARIES PkgConfig::PCRE2 PkgConfig::UTF8PROC PkgConfig::RAPIDJSON)
# As in base/.
set_source_files_properties(loading/json_file.cpp PROPERTIES COMPILE_OPTIONS -fno-sanitize=pointer-overflow)
