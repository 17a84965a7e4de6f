# Sets TRITON_SAN_LLVM to the prefix of an LLVM 19 to 22, and builds with its clang.
set(TRITON_SAN_LLVM "$ENV{TRITON_SAN_LLVM}" CACHE PATH "The prefix of the LLVM to use")

execute_process(COMMAND bash ${CMAKE_CURRENT_LIST_DIR}/../scripts/find-llvm.sh ${TRITON_SAN_LLVM}
                OUTPUT_VARIABLE TRITON_SAN_LLVM ERROR_VARIABLE advice RESULT_VARIABLE not_found
                OUTPUT_STRIP_TRAILING_WHITESPACE)
if(not_found)
  string(REPLACE "\n" "\n " advice " ${advice}") # CMake would otherwise rewrap the commands
  message(FATAL_ERROR "${advice}To use one that is not on PATH, set TRITON_SAN_LLVM to its prefix.")
endif()
execute_process(COMMAND ${TRITON_SAN_LLVM}/bin/llvm-config --version OUTPUT_VARIABLE TRITON_SAN_LLVM_VERSION
                OUTPUT_STRIP_TRAILING_WHITESPACE)

set(CMAKE_C_COMPILER ${TRITON_SAN_LLVM}/bin/clang)
set(CMAKE_CXX_COMPILER ${TRITON_SAN_LLVM}/bin/clang++)
