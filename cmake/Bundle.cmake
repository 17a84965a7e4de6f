# Makes the native parts self-contained. scripts/build-wheel.sh turns this on.
execute_process(COMMAND ${TRITON_SAN_LLVM}/bin/llvm-config --libdir --targets-built OUTPUT_VARIABLE answers
                COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCH "^([^\n]*)\n([^\n]*)" answers "${answers}")
set(libdir "${CMAKE_MATCH_1}")
separate_arguments(other_targets UNIX_COMMAND "${CMAKE_MATCH_2}")
list(REMOVE_ITEM other_targets X86)

# LLD takes from each archive only what is used, in whatever order they come.
file(GLOB archives "${libdir}/libLLVM*.a")
find_library(zlib libz.a HINTS ${libdir} REQUIRED)
find_library(zstd libzstd.a HINTS ${libdir} REQUIRED)
target_sources(triton-san-compile PRIVATE llvm-passes/Bundle.cpp)
target_compile_definitions(triton-san-compile PRIVATE TRITON_SAN_BUNDLE)
target_link_libraries(triton-san-compile PRIVATE ${libdir}/liblldELF.a ${libdir}/liblldCommon.a ${archives} ${zlib}
                                                 ${zstd} pthread dl rt)
target_link_options(triton-san-compile PRIVATE -fuse-ld=lld -static-libgcc LINKER:--gc-sections)
foreach(target ${other_targets})
  foreach(part Target TargetInfo TargetMC AsmPrinter AsmParser)
    target_link_options(triton-san-compile PRIVATE LINKER:--defsym=LLVMInitialize${target}${part}=triton_san_absent_target)
  endforeach()
endforeach()

# The user's libstdc++ may be older than the compiler's, and torch has loaded it already.
foreach(target triton-san-compile triton_san_runtime)
  target_link_options(${target} PRIVATE -static-libstdc++ LINKER:--exclude-libs,ALL,--as-needed)
endforeach()
# The headers of the oldest glibc lack this constant. A kernel that doesn't know it only refuses the advice.
target_compile_definitions(triton_san_runtime PRIVATE MADV_FREE=8)

string(REGEX MATCH "^[0-9]+" major ${TRITON_SAN_LLVM_VERSION})
set(runtimes lib/clang/${major}/lib)
foreach(tool asan tsan)
  file(GLOB runtime "${TRITON_SAN_LLVM}/${runtimes}/linux/libclang_rt.${tool}-x86_64.so"
       "${TRITON_SAN_LLVM}/${runtimes}/x86_64*/libclang_rt.${tool}.so")
  list(GET runtime 0 runtime)
  set(name libclang_rt.${tool}-x86_64.so)
  execute_process(COMMAND ${TRITON_SAN_LLVM}/bin/llvm-strip --strip-debug ${runtime} -o ${CMAKE_BINARY_DIR}/${name}
                  COMMAND_ERROR_IS_FATAL ANY)
  install(PROGRAMS ${CMAKE_BINARY_DIR}/${name} DESTINATION ${TRITON_SAN_NATIVE}/llvm/${runtimes}/linux)
endforeach()
# conda-forge's clang leaves a search path into its own prefix in all that it links.
install(CODE [[
  file(GLOB_RECURSE binaries "${CMAKE_INSTALL_PREFIX}/*.so" "${CMAKE_INSTALL_PREFIX}/triton-san-compile")
  foreach(binary ${binaries})
    file(RPATH_REMOVE FILE ${binary})
  endforeach()
]])
install(DIRECTORY ${TRITON_SAN_LICENCES}/ DESTINATION ${SKBUILD_METADATA_DIR}/licenses/bundled)
