# For tests/e2e/test_image_pixels.py.
add_executable(run_processor run_processor.cpp)
target_link_libraries(run_processor PRIVATE snug_image)
target_compile_options(run_processor PRIVATE -O0)
set_target_properties(run_processor PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
