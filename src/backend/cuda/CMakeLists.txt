# snug_cuda drives a device that it does not have. A program links snug_cuda_nvidia or snug_cuda_emulated,
# which each add one and the kernels for it.
if(NOT SNUG_CUDA AND NOT SNUG_TESTS)
  return()
endif()

snug_component(cuda USES cpu cuda_costs EXCLUDE "/")
file(GLOB kernels CONFIGURE_DEPENDS kernels/*.cu)

function(snug_cuda_device name)
  add_library(snug_cuda_${name} STATIC ${ARGN})
  target_sources(snug_cuda_${name} PRIVATE $<TARGET_OBJECTS:snug_cuda>)
  target_link_libraries(snug_cuda_${name} PUBLIC snug_cpu snug_cuda_costs)
  target_compile_definitions(snug_cuda_${name} INTERFACE SNUG_HAS_CUDA)
endfunction()

if(SNUG_CUDA STREQUAL "emulated" OR SNUG_TESTS)
  find_library(BOOST_CONTEXT_LIBRARY NAMES libboost_context.a boost_context REQUIRED)
  file(GLOB emulator CONFIGURE_DEPENDS emulator/*.cpp)
  # As C++, each through a file that includes it.
  foreach(kernel IN LISTS kernels)
    cmake_path(GET kernel STEM stem)
    file(CONFIGURE OUTPUT ${stem}.cpp CONTENT "#include \"backend/cuda/kernels/${stem}.cu\"  // NOLINT(bugprone-suspicious-include)\n")
    list(APPEND emulator ${CMAKE_CURRENT_BINARY_DIR}/${stem}.cpp)
  endforeach()
  snug_cuda_device(emulated ${emulator})
  target_link_libraries(snug_cuda_emulated PRIVATE ${BOOST_CONTEXT_LIBRARY})
  target_compile_options(snug_cuda_emulated PRIVATE -fno-strict-aliasing -Wno-psabi)
  if(SNUG_SANITIZE STREQUAL "thread")
    # ThreadSanitizer does not follow the fibers, which all run on the thread that waits for them.
    target_compile_options(snug_cuda_emulated PRIVATE -fno-sanitize=thread)
  endif()
endif()

if(SNUG_CUDA STREQUAL "nvidia")
  include(${PROJECT_SOURCE_DIR}/cmake/Nvcc.cmake)
  snug_compile_kernels(objects ${kernels})
  file(GLOB runtime CONFIGURE_DEPENDS nvidia/*.cpp)
  snug_cuda_device(nvidia ${runtime} ${objects})
  target_link_libraries(snug_cuda_nvidia PRIVATE snug_cudart)
elseif(SNUG_CUDA AND NOT SNUG_CUDA STREQUAL "emulated")
  message(FATAL_ERROR "SNUG_CUDA is '${SNUG_CUDA}'. Give nvidia, emulated or nothing.")
endif()
