# llvm-config is asked instead of LLVM's CMake package, which needs every library that LLVM can use.
foreach(query includedir libdir has-rtti)
  execute_process(COMMAND ${TRITON_SAN_LLVM}/bin/llvm-config --${query} OUTPUT_VARIABLE llvm_${query}
                  OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
endforeach()
execute_process(COMMAND ${TRITON_SAN_LLVM}/bin/llvm-config --link-shared --libfiles OUTPUT_VARIABLE llvm_library
                OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)

include_directories(SYSTEM ${llvm_includedir})
add_compile_options(-fno-exceptions -O1) # LLVM does the work, and its headers are slow to optimise
if(NOT llvm_has-rtti)
  add_compile_options(-fno-rtti)
endif()

add_library(passes OBJECT DebugScopes.cpp DebugVariables.cpp Passes.cpp SanitizerMarks.cpp)
set_target_properties(passes PROPERTIES POSITION_INDEPENDENT_CODE ON)

add_executable(triton-san-compile Compiler.cpp Linker.cpp)
target_link_libraries(triton-san-compile PRIVATE passes)
install(TARGETS triton-san-compile DESTINATION ${TRITON_SAN_NATIVE})

if(NOT TRITON_SAN_BUNDLE)
  target_link_libraries(triton-san-compile PRIVATE ${llvm_library})
  set_target_properties(triton-san-compile PROPERTIES INSTALL_RPATH ${llvm_libdir})

  add_library(triton_san_passes MODULE Plugin.cpp)
  target_link_libraries(triton_san_passes PRIVATE passes)
  install(TARGETS triton_san_passes DESTINATION ${TRITON_SAN_NATIVE})
endif()
