target_sources(engine_test PRIVATE allocations.cpp scheduler_bench.cpp tiny_model.cpp)
target_link_libraries(engine_test PRIVATE snug_models)

# For tests/e2e/test_mtp.py.
add_executable(run_mtp run_mtp.cpp)
target_link_libraries(run_mtp PRIVATE snug_api)
target_compile_options(run_mtp PRIVATE -O0)
set_target_properties(run_mtp PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
