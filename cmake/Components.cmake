# snug_component(NAME [USES component...] [LIBRARIES target...] [EXCLUDE regex] [SOURCES file...])
# Makes the static library snug_NAME from SOURCES, or all below the current folder. A component that has not
# been defined yet cannot be used, which keeps dependencies pointing one way.
function(snug_component name)
  cmake_parse_arguments(ARG "" "EXCLUDE" "USES;LIBRARIES;SOURCES" ${ARGN})
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.cpp)
  if(ARG_EXCLUDE)
    list(FILTER sources EXCLUDE REGEX ${ARG_EXCLUDE})
  endif()
  if(ARG_SOURCES)
    set(sources ${ARG_SOURCES})
  endif()
  add_library(snug_${name} STATIC ${sources})
  target_include_directories(snug_${name} PUBLIC ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(snug_${name} PRIVATE ${ARG_LIBRARIES})
  foreach(used IN LISTS ARG_USES)
    if(NOT TARGET snug_${used})
      message(FATAL_ERROR "${name} may not use ${used}: see the order in the top CMakeLists.txt")
    endif()
    target_link_libraries(snug_${name} PUBLIC snug_${used})
  endforeach()
  # Arithmetic has no branches worth steering by, and counting them would slow it a hundredfold.
  if(SNUG_FUZZ AND NOT name MATCHES "^(cpu|engine)$")
    target_compile_options(snug_${name} PRIVATE -fsanitize=fuzzer-no-link)
  endif()
  set_property(GLOBAL APPEND PROPERTY SNUG_COMPONENTS ${name})
  # Test builds go without, to show a missing include and to suit ccache. The kernels have their own flags.
  if(NOT SNUG_TESTS AND NOT name STREQUAL "cpu")
    snug_precompile(${name})
  endif()
endfunction()

# Parsing these again in every file would be a quarter of a first build.
function(snug_precompile name)
  if(name STREQUAL "base")
    target_precompile_headers(snug_base PRIVATE <algorithm> <array> <cmath> <functional> <map> <memory> <optional>
                              <span> <string> <variant> <vector> <fmt/core.h>)
  else()
    target_precompile_headers(snug_${name} REUSE_FROM snug_base)
  endif()
endfunction()

# snug_embed(NAME FILE CONSTANT): the component NAME can include FILE's stem + ".inc", which has its text.
function(snug_embed name file constant)
  file(READ ${file} text)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${file})
  get_filename_component(stem ${file} NAME_WE)
  file(CONFIGURE OUTPUT ${stem}.inc @ONLY CONTENT [[
constexpr std::string_view @constant@ = R"document(@text@)document";
]])
  target_include_directories(snug_${name} PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
endfunction()
