# Compiles the kernels with SNUG_NVCC, and makes the target snug_cudart from the toolkit around it.

find_program(nvcc ${SNUG_NVCC} NO_CACHE REQUIRED)
file(REAL_PATH ${nvcc} nvcc)
execute_process(COMMAND ${nvcc} --list-gpu-code OUTPUT_VARIABLE known_codes COMMAND_ERROR_IS_FATAL ANY)
cmake_path(GET nvcc PARENT_PATH toolkit)
file(GLOB toolkit_folders ${toolkit}/../targets/*-linux)
find_path(cudart_include cuda_runtime_api.h HINTS ${toolkit_folders} ${toolkit}/.. PATH_SUFFIXES include NO_CACHE REQUIRED)
find_library(cudart libcudart_static.a HINTS ${toolkit_folders} ${toolkit}/.. PATH_SUFFIXES lib64 lib NO_CACHE REQUIRED)

add_library(snug_cudart INTERFACE)
target_include_directories(snug_cudart SYSTEM INTERFACE ${cudart_include})
target_link_libraries(snug_cudart INTERFACE ${cudart} ${CMAKE_DL_LIBS} rt)

# Machine code only, since a driver cannot compile PTX that is newer than itself. As on the processor, a multiply
# and an add are fused only where the source says so.
set(nvcc_flags -std=c++20 -O3 --expt-relaxed-constexpr -fmad=false -ccbin ${CMAKE_CXX_COMPILER} -Xcompiler -fPIC
               -Xfatbin -compress-all -I${PROJECT_SOURCE_DIR}/src -I${cudart_include})
foreach(generation IN LISTS SNUG_CUDA_GENERATIONS)
  if(NOT known_codes MATCHES "sm_${generation}\n")
    message(WARNING "${nvcc} is too old for compute capability ${generation}, which is left out.")
    continue()
  endif()
  string(REGEX REPLACE "^90$" 90a code ${generation})  # Only that has wgmma.
  list(APPEND nvcc_flags -gencode arch=compute_${code},code=sm_${code})
endforeach()
if(SNUG_WERROR)
  list(APPEND nvcc_flags -Werror all-warnings -Xptxas --warn-on-spills,--warning-as-error)
endif()

# snug_compile_kernels(VARIABLE FILE...): sets the variable to their objects.
function(snug_compile_kernels variable)
  foreach(source IN LISTS ARGN)
    cmake_path(GET source STEM stem)
    set(object ${CMAKE_CURRENT_BINARY_DIR}/${stem}.nvcc.o)
    add_custom_command(OUTPUT ${object} DEPENDS ${source} DEPFILE ${object}.d COMMENT "Compiling ${stem}.cu with nvcc"
      COMMAND ${CMAKE_CXX_COMPILER_LAUNCHER} ${nvcc} ${nvcc_flags} -MD -MT ${object} -MF ${object}.d -c ${source} -o ${object})
    list(APPEND objects ${object})
  endforeach()
  set(${variable} ${objects} PARENT_SCOPE)
endfunction()
