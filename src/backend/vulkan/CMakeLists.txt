# ggml's forms are made by the processor's kernels. The converter needs no ggml, and is tested without it.
if(NOT SNUG_GGML)
  snug_component(vulkan USES cpu ggml_costs SOURCES converter.cpp)
  return()
endif()

snug_component(vulkan USES cpu ggml_costs LIBRARIES snug_ggml ${CMAKE_DL_LIBS} EXCLUDE "^costs/")
target_compile_definitions(snug_vulkan INTERFACE SNUG_HAS_GGML)
set_source_files_properties(library.cpp PROPERTIES COMPILE_DEFINITIONS "SNUG_GGML_API=\"${ggml_api}\"")
