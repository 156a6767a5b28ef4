find_package(GTest REQUIRED)

add_library(test_support STATIC support/support.cpp)
target_include_directories(test_support PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(test_support PUBLIC snug_base GTest::gmock GTest::gtest_main)
target_compile_definitions(test_support PRIVATE SNUG_SHARED_DIR="${PROJECT_SOURCE_DIR}/../shared")

# tests/COMPONENT/*_test.cpp make the program COMPONENT_test. A CMakeLists.txt beside them may add to it.
add_custom_target(unit_tests)
get_property(components GLOBAL PROPERTY SNUG_COMPONENTS)
foreach(component IN LISTS components)
  file(GLOB sources CONFIGURE_DEPENDS ${component}/*_test.cpp)
  if(sources)
    add_executable(${component}_test ${sources})
    target_link_libraries(${component}_test PRIVATE snug_${component} test_support)
    add_dependencies(unit_tests ${component}_test)
    add_test(NAME ${component} COMMAND ${component}_test --gtest_brief=1)
  endif()
  if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/${component}/CMakeLists.txt)
    add_subdirectory(${component})
  endif()
endforeach()

# The end-to-end tests preload it into the program.
add_library(faults MODULE support/faults.cpp)
target_link_libraries(faults PRIVATE ${CMAKE_DL_LIBS})

# The emulator's tests take longest, so ctest runs them as two halves, side by side.
add_test(NAME cuda_second_half COMMAND cuda_test --gtest_brief=1)
set_tests_properties(cuda PROPERTIES COST 100 ENVIRONMENT "GTEST_TOTAL_SHARDS=2;GTEST_SHARD_INDEX=0")
set_tests_properties(cuda_second_half PROPERTIES COST 100 ENVIRONMENT "GTEST_TOTAL_SHARDS=2;GTEST_SHARD_INDEX=1")

# Without SNUG_FUZZ it is never built, but the linter sees it.
file(GLOB sources CONFIGURE_DEPENDS fuzz/*.cpp)
add_executable(fuzzer EXCLUDE_FROM_ALL ${sources})
target_include_directories(fuzzer PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(fuzzer PRIVATE snug_cli)
if(SNUG_FUZZ)
  target_link_options(fuzzer PRIVATE -fsanitize=fuzzer)
endif()

# Unoptimised test code compiles several times faster; the code under test keeps its flags.
get_property(targets DIRECTORY PROPERTY BUILDSYSTEM_TARGETS)
list(REMOVE_ITEM targets unit_tests)
foreach(target IN LISTS targets)
  target_compile_options(${target} PRIVATE -O0)
endforeach()
