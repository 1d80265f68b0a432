cmake_minimum_required(VERSION 3.20)
project(jwerm LANGUAGES NONE)

# No compiler is not an error: the package then runs on its xla engine. A failed compile is one.
include(CheckLanguage)
check_language(CXX)
if(CMAKE_CXX_COMPILER)
  enable_language(CXX)
endif()
if(WIN32 OR NOT CMAKE_CXX_COMPILER_ID MATCHES "GNU|Clang")
  message(WARNING "GCC or Clang not found: jwerm is installed without its native kernels.")
  return()
endif()

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_SHARED_MODULE_PREFIX "")

find_package(Python REQUIRED COMPONENTS Interpreter)
execute_process(
  COMMAND "${Python_EXECUTABLE}" -c "import jaxlib; print(jaxlib.__path__[0])"
  OUTPUT_VARIABLE JAXLIB OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
include_directories(SYSTEM "${JAXLIB}/include")
include_directories(.)

# pyproject.toml turns this off in a wheel. Editable installs and builds in place have them.
option(JWERM_TEST_KERNELS "Build the kernels that only tests and benchmarks call" ON)
if(JWERM_TEST_KERNELS)
  add_compile_definitions(JWERM_TEST_KERNELS)
endif()

add_library(_cpu MODULE
  ffi/cpu.cc ffi/live.cc ffi/relay.cc dispatch/plan.cc dispatch/schedule.cc online/long_run.cc
  constrained/constrained.cc)
# Every AArch64 processor has fused multiply-add, which a compiler would otherwise use unasked.
target_compile_options(_cpu PRIVATE -ffp-contract=off)

function(add_objects source name lanes)
  add_library(${name} OBJECT dispatch/${source})
  target_compile_definitions(${name} PRIVATE JWERM_ISA=${name} JWERM_LANES=${lanes})
  target_compile_options(
    ${name} PRIVATE -O2 -Wall -Wextra -Wno-psabi -ffp-contract=off -fno-math-errno ${ARGN})
  target_sources(_cpu PRIVATE $<TARGET_OBJECTS:${name}>)
endfunction()

function(add_instruction_set name)
  add_objects(instruction_set.cc ${name} ${ARGN})
  add_objects(tangents.cc ${name}_dual ${ARGN})
endfunction()

add_instruction_set(baseline 2)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  add_instruction_set(avx2 4 -mavx2 -mfma)
  add_instruction_set(avx512 8 -mavx512f -mavx512dq -mfma)
  target_compile_definitions(_cpu PRIVATE JWERM_X86)
endif()
if(JWERM_TEST_KERNELS)
  # These two let any processor test the lane counts of a CUDA thread and of AVX-512.
  add_objects(instruction_set.cc scalar 1 -O3)
  add_objects(tangents.cc scalar_dual 1 -O1)
  add_objects(instruction_set.cc portable8 8 -O1)
  target_sources(_cpu PRIVATE testing/peak.cc)
endif()
install(TARGETS _cpu DESTINATION jwerm/backends)

if(NOT "$ENV{JWERM_CUDA}" STREQUAL "0")
  check_language(CUDA)
endif()
if(CMAKE_CUDA_COMPILER)
  if(NOT CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
    set(CMAKE_CUDA_ARCHITECTURES 80-real 90)
  endif()
  set(CMAKE_CUDA_STANDARD 17)
  set(CMAKE_CUDA_VISIBILITY_PRESET hidden)
  enable_language(CUDA)
  add_library(_cuda MODULE ffi/cuda.cu ffi/cuda_tangents.cu)
  target_compile_definitions(_cuda PRIVATE JWERM_LANES=1)
  target_compile_options(_cuda PRIVATE --fmad=false --expt-relaxed-constexpr)
  install(TARGETS _cuda DESTINATION jwerm/backends)
endif()
