# cuda_test runs on the emulator. cuda_hardware_test is the same tests for a real GPU, and ctest leaves it out.
add_library(cuda_test_support OBJECT rig.cpp ../engine/allocations.cpp ../engine/pass_script.cpp
            ../engine/scheduler_bench.cpp ../engine/tiny_model.cpp)
target_link_libraries(cuda_test_support PUBLIC snug_api test_support)
target_compile_options(cuda_test_support PRIVATE -O0)
target_link_libraries(cuda_test PRIVATE cuda_test_support snug_cuda_emulated)

if(TARGET snug_cuda_nvidia)
  add_executable(cuda_hardware_test EXCLUDE_FROM_ALL $<FILTER:$<TARGET_OBJECTS:cuda_test>,EXCLUDE,emulator_test>)
  target_link_libraries(cuda_hardware_test PRIVATE cuda_test_support snug_cuda_nvidia)
  set_target_properties(cuda_hardware_test PROPERTIES LINKER_LANGUAGE CXX RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

  add_library(old_driver SHARED old_driver.cpp)
  set_target_properties(old_driver PROPERTIES OUTPUT_NAME cuda SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY old_driver)
endif()

add_executable(cuda_tiles EXCLUDE_FROM_ALL ${PROJECT_SOURCE_DIR}/bench/cuda_tiles.cpp)
target_link_libraries(cuda_tiles PRIVATE snug_models $<IF:$<TARGET_EXISTS:snug_cuda_nvidia>,snug_cuda_nvidia,snug_cuda_emulated>)
set_target_properties(cuda_tiles PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
