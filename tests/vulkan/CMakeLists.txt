target_sources(vulkan_test PRIVATE ../engine/pass_script.cpp ../engine/tiny_model.cpp)
target_link_libraries(vulkan_test PRIVATE snug_engine snug_models)

if(NOT SNUG_GGML)
  set_source_files_properties(passes_test.cpp TARGET_DIRECTORY vulkan_test PROPERTIES HEADER_FILE_ONLY ON)
else()
  # The end-to-end tests preload it into the program.
  add_library(gpu_spy MODULE spy.cpp)
  target_link_libraries(gpu_spy PRIVATE ${CMAKE_DL_LIBS})
  target_include_directories(gpu_spy SYSTEM PRIVATE ${PROJECT_BINARY_DIR}/ggml/include)
endif()
