# Sets TRITON_SAN_LLVM to the prefix of an LLVM 19 to 22, and builds with its clang.
set(TRITON_SAN_LLVM "$ENV{TRITON_SAN_LLVM}" CACHE PATH "The prefix of the LLVM to use")

if(NOT TRITON_SAN_LLVM)
  find_program(llvm_config NAMES llvm-config-22 llvm-config-21 llvm-config-20 llvm-config-19 llvm-config)
  if(NOT llvm_config)
    message(FATAL_ERROR "triton-san needs LLVM 19 to 22. On Debian or Ubuntu:\n"
                        "  apt-get install clang-19 llvm-19-dev libclang-rt-19-dev")
  endif()
  execute_process(COMMAND ${llvm_config} --prefix OUTPUT_VARIABLE TRITON_SAN_LLVM OUTPUT_STRIP_TRAILING_WHITESPACE)
endif()
execute_process(COMMAND ${TRITON_SAN_LLVM}/bin/llvm-config --version OUTPUT_VARIABLE TRITON_SAN_LLVM_VERSION
                OUTPUT_STRIP_TRAILING_WHITESPACE)

set(CMAKE_C_COMPILER ${TRITON_SAN_LLVM}/bin/clang)
set(CMAKE_CXX_COMPILER ${TRITON_SAN_LLVM}/bin/clang++)
