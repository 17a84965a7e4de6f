# Shortens LLVM's own build, which `--llvm-source` has include this file.
#
# Most of that build goes on parsing the same headers again, so each library gets a precompiled header of those that its
# sources include most. A header that a source did not ask for can clash with the source's own names, so that applies
# only to the release and the compiler that it was tried with.

# Neither our C++ nor a kernel spends much time in these as it is compiled, so they are not optimised.
string(JOIN "|" COLD_LIBRARIES
       "clang(Analysis|CodeGen|Driver|Edit|ExtractAPI|Format|Frontend.*|Index|InstallAPI|Rewrite.*|Serialization|Tooling.*)"
       "lld(COFF|MachO|MinGW|Wasm)"
       "LLVM(DebugInfo(GSYM|LogicalView)|DWARFLinker.*|DWP|ExecutionEngine|FuzzMutate|InterfaceStub|Interpreter|JITLink)"
       "LLVM(MCA|MCJIT|MIRParser|ObjectYAML|Orc.*|RuntimeDyld|X86TargetMCA|XRay)")
set(FEWEST_SOURCES 6) # in a library, to repay the header's own compilation
set(ONE_SOURCE_IN 8) # must include a header
set(SOURCES_THAT_CLASH CGLoopInfo Minidump TextDiagnostic)
set(LIBRARIES_THAT_CLASH LLVMDebugInfoLogicalView lldMachO)

function(precompile_library library)
  get_target_property(folder ${library} SOURCE_DIR)
  get_target_property(sources ${library} SOURCES)
  list(FILTER sources INCLUDE REGEX "\\.cpp$")
  list(LENGTH sources count)
  if(count LESS FEWEST_SOURCES OR library IN_LIST LIBRARIES_THAT_CLASH)
    return()
  endif()
  set(common)
  foreach(source IN LISTS sources)
    get_filename_component(source "${source}" ABSOLUTE BASE_DIR "${folder}")
    get_filename_component(name "${source}" NAME_WE)
    get_filename_component(beside "${source}" DIRECTORY)
    get_property(own_flags SOURCE "${source}" DIRECTORY "${folder}" PROPERTY COMPILE_FLAGS)
    if(own_flags OR name IN_LIST SOURCES_THAT_CLASH)
      set_property(SOURCE "${source}" DIRECTORY "${folder}" PROPERTY SKIP_PRECOMPILE_HEADERS ON)
    endif()
    if(NOT EXISTS "${source}") # the build generates it
      continue()
    endif()
    file(STRINGS "${source}" lines REGEX "^#include \".*\\.h\"")
    list(FILTER lines EXCLUDE REGEX "clang/Config/config.h") # it refuses a second inclusion
    foreach(line IN LISTS lines)
      string(REGEX REPLACE "^#include \"([^\"]*)\".*" "\\1" header "${line}")
      math(EXPR uses_${header} "0${uses_${header}} + 1")
      math(EXPR share "${uses_${header}} * ${ONE_SOURCE_IN}")
      if(uses_${header} GREATER 2 AND share GREATER_EQUAL count)
        if(EXISTS "${folder}/${header}")
          set(header "${folder}/${header}")
        elseif(EXISTS "${beside}/${header}")
          set(header "${beside}/${header}")
        endif()
        list(APPEND common "$<$<COMPILE_LANGUAGE:CXX>:\"${header}\">")
      endif()
    endforeach()
  endforeach()
  list(REMOVE_DUPLICATES common)
  target_precompile_headers(${library} PRIVATE ${common})
endfunction()

function(quicken_folder folder)
  get_directory_property(targets DIRECTORY "${folder}" BUILDSYSTEM_TARGETS)
  foreach(target IN LISTS targets)
    get_target_property(type ${target} TYPE)
    if(type MATCHES "^(STATIC_LIBRARY|OBJECT_LIBRARY|EXECUTABLE)$")
      if(target MATCHES "^(obj\\.)?(${COLD_LIBRARIES})$")
        target_compile_options(${target} PRIVATE -O0)
      endif()
      if(LLVM_VERSION_MAJOR EQUAL 19 AND CMAKE_CXX_COMPILER_ID STREQUAL "Clang")
        precompile_library(${target})
      endif()
    endif()
  endforeach()
  get_directory_property(folders DIRECTORY "${folder}" SUBDIRECTORIES)
  foreach(inner IN LISTS folders)
    quicken_folder("${inner}")
  endforeach()
endfunction()

cmake_language(DEFER CALL quicken_folder "${CMAKE_SOURCE_DIR}")
