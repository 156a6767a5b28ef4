if(NOT SNUG_GGML)
  snug_component(gpu USES cpu hardware EXCLUDE "^(cpu/|vulkan/([^c]|costs))")
  return()
endif()

snug_component(gpu USES cpu hardware LIBRARIES snug_ggml ${CMAKE_DL_LIBS} EXCLUDE "^(cpu/|vulkan/costs/|no_driver.cpp)")
set_source_files_properties(vulkan/library.cpp PROPERTIES COMPILE_DEFINITIONS "SNUG_GGML_API=\"${ggml_api}\"")

# Never built, but so the linter sees it.
add_library(snug_no_driver OBJECT EXCLUDE_FROM_ALL no_driver.cpp)
target_link_libraries(snug_no_driver PRIVATE snug_cpu)
