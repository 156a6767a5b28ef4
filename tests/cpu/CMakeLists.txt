# With the model linked in, a program finds the amx path on any processor with AVX-512.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  add_library(amx_model OBJECT amx_model.cpp)
  target_link_libraries(amx_model PRIVATE snug_cpu)
  target_link_libraries(cpu_test PRIVATE amx_model)
  if(SNUG_EMULATE_BF16)
    target_link_libraries(snug PRIVATE amx_model)
  endif()
endif()
