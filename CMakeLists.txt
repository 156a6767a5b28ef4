cmake_minimum_required(VERSION 3.22)
project(snug VERSION 0.1.0 LANGUAGES NONE)
include(cmake/Packages.cmake)
enable_language(CXX)

option(SNUG_TESTS "Build the unit tests" OFF)
option(SNUG_WERROR "Treat compiler warnings as errors" OFF)
set(SNUG_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined or thread")
option(SNUG_FUZZ "With Clang and SNUG_TESTS, build the fuzzer of tests/fuzz" OFF)
option(SNUG_FIND_GGML "Choose SNUG_GGML by this machine's GPU or the variable SNUG_GPU, as pip does" OFF)
set(SNUG_GGML "" CACHE PATH "Where a ggml with a CUDA or Vulkan back end is installed; empty for no GPU support")
set(SNUG_CUDA "" CACHE STRING "Where the program's own CUDA kernels run: nvidia, emulated, or empty for nowhere")
set(SNUG_NVCC nvcc CACHE STRING "The compiler for SNUG_CUDA=nvidia")
set(SNUG_CUDA_GENERATIONS "75;80;90;100;120" CACHE STRING "The compute capabilities that it makes code for")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_CXX_FLAGS_RELEASE "-O2")

# A multiply and an add are fused only where the source says so: the bits of a result must not depend on
# how the compiler happened to unroll one loop.
add_compile_options(-ffp-contract=off -Wall -Wextra -Wshadow -Wno-missing-field-initializers)
if(SNUG_WERROR)
  add_compile_options(-Werror)
endif()
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
  add_compile_options(-Wno-restrict)  # GCC 12 reports std::string's own operator+.
endif()
if(SNUG_SANITIZE)
  set(CMAKE_CXX_FLAGS_RELEASE "-O1 -g1")
  add_compile_options(-fsanitize=${SNUG_SANITIZE} -fno-sanitize-recover=all -D_GLIBCXX_ASSERTIONS)
  add_link_options(-fsanitize=${SNUG_SANITIZE})
endif()

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
include(cmake/Components.cmake)
if(SNUG_FIND_GGML)
  execute_process(COMMAND ${PROJECT_SOURCE_DIR}/scripts/lib/find-ggml OUTPUT_VARIABLE SNUG_GGML
                  OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
endif()
if(SNUG_GGML)
  include(cmake/Ggml.cmake)
endif()

# Each component may use only those before it.
foreach(component base hardware encoding checkpoint text chat graph image models backend/cpu/costs plan backend backend/cpu
                  backend/vulkan/costs backend/vulkan backend/cuda/costs backend/cuda engine api advise explain server cli)
  add_subdirectory(src/${component})
endforeach()
include(cmake/Install.cmake)

if(SNUG_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
