file(GLOB sources CONFIGURE_DEPENDS core/*.cpp memory/*.cpp footprint/*.cpp partitions/*.cpp checks/*.cpp math/*.cpp)
list(FILTER sources EXCLUDE REGEX "/tuned\\.cpp$")

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter)
set(abi_source ${PROJECT_SOURCE_DIR}/python/triton_san/abi.py)
add_custom_command(OUTPUT abi.h DEPENDS ${abi_source} COMMAND Python::Interpreter -I ${abi_source} abi.h)
add_custom_target(abi_header DEPENDS abi.h)
include_directories(. ${CMAKE_CURRENT_BINARY_DIR})

add_library(triton_san_runtime SHARED ${sources})
add_dependencies(triton_san_runtime abi_header)
target_compile_options(triton_san_runtime PRIVATE -fno-exceptions -fno-rtti -ffp-contract=off -fno-math-errno
                                                  -fcf-protection=none -U_FORTIFY_SOURCE)
# A wide read of words that a kernel has just written would wait for every earlier store, also those that miss the cache.
set_source_files_properties(memory/access.cpp memory/admit.cpp memory/plan.cpp core/worker.cpp footprint/footprint.cpp
                            PROPERTIES COMPILE_OPTIONS -fno-slp-vectorize)
set_target_properties(triton_san_runtime PROPERTIES CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
target_link_libraries(triton_san_runtime PRIVATE pthread dl m)
foreach(function memcpy memmove memset memcmp bcmp)
  target_link_options(triton_san_runtime PRIVATE "LINKER:--wrap=${function}")
endforeach()

set(baseline_flags -march=x86-64)
set(avx2_flags -march=x86-64-v3)
set(avx512_flags -march=x86-64-v4 -mprefer-vector-width=512)
foreach(level baseline avx2 avx512)
  add_library(tuned_${level} OBJECT math/tuned.cpp)
  add_dependencies(tuned_${level} abi_header)
  target_compile_definitions(tuned_${level} PRIVATE TRITON_SAN_LEVEL=${level})
  target_compile_options(tuned_${level} PRIVATE ${${level}_flags} -ffp-contract=fast -fno-exceptions)
  set_target_properties(tuned_${level} PROPERTIES CXX_VISIBILITY_PRESET hidden POSITION_INDEPENDENT_CODE ON)
  target_link_libraries(triton_san_runtime PRIVATE tuned_${level})
endforeach()

add_library(triton_san_no_accelerator SHARED torch/no_accelerator.cpp torch/allocator.cpp)
target_link_libraries(triton_san_no_accelerator PRIVATE dl pthread)

install(TARGETS triton_san_runtime triton_san_no_accelerator LIBRARY DESTINATION ${TRITON_SAN_NATIVE})
