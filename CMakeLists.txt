cmake_minimum_required(VERSION 3.20)

include(cmake/ChooseLLVM.cmake)
project(triton_san LANGUAGES C CXX)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
add_compile_options(-Wall -Wextra)
option(TRITON_SAN_BUNDLE "Link LLVM in, and install its sanitizer runtimes" OFF)
option(TRITON_SAN_WERROR "Treat warnings as errors" OFF)
if(TRITON_SAN_WERROR)
  add_compile_options(-Werror)
endif()

set(TRITON_SAN_NATIVE triton_san/native)
if(SKBUILD_STATE STREQUAL "editable") # the package looks for its native parts beside its sources
  set(TRITON_SAN_NATIVE ${CMAKE_SOURCE_DIR}/python/triton_san/native)
endif()
add_subdirectory(llvm-passes)
add_subdirectory(runtime)
set(llvm_prefix ${TRITON_SAN_LLVM})
if(TRITON_SAN_BUNDLE)
  include(cmake/Bundle.cmake)
  set(llvm_prefix llvm)
endif()

# Tells the Python package which LLVM it was built for.
file(WRITE ${CMAKE_BINARY_DIR}/llvm.txt "${TRITON_SAN_LLVM_VERSION}\n${llvm_prefix}\n")
install(FILES ${CMAKE_BINARY_DIR}/llvm.txt DESTINATION ${TRITON_SAN_NATIVE})
