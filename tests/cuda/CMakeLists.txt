# cuda_test runs on the emulator. cuda_hardware_test is the same tests for a real GPU, and ctest leaves it out.
add_library(cuda_test_support OBJECT rig.cpp ../engine/allocations.cpp ../engine/pass_script.cpp
            ../engine/scheduler_bench.cpp ../engine/tiny_model.cpp)
target_link_libraries(cuda_test_support PUBLIC snug_engine snug_models snug_cuda_costs test_support)
target_compile_options(cuda_test_support PRIVATE -O0)
target_link_libraries(cuda_test PRIVATE cuda_test_support snug_cuda_emulated)

if(TARGET snug_cuda_nvidia)
  add_executable(cuda_hardware_test EXCLUDE_FROM_ALL $<FILTER:$<TARGET_OBJECTS:cuda_test>,EXCLUDE,emulator_test>)
  target_link_libraries(cuda_hardware_test PRIVATE cuda_test_support snug_cuda_nvidia)
  set_target_properties(cuda_hardware_test PROPERTIES LINKER_LANGUAGE CXX RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
endif()
