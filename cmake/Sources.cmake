# How sources become targets. A folder's .cpp files are found by a glob, so a new file needs no line here.
#
# Sources are compiled in batches, because parsing headers and instantiating templates would otherwise be most of
# the build. The files of a batch share one anonymous namespace, so their private names must differ.

# braid_batches(RESULT BATCHES batch... [EXCEPT regex]): sets RESULT to the files to compile.
# A batch is one or more folders, separated by spaces, with all that lies below them. "." is this folder's own files.
function(braid_batches result)
  cmake_parse_arguments(PARSE_ARGV 1 ARG "" EXCEPT BATCHES)
  set(compiled "")
  foreach(batch IN LISTS ARG_BATCHES)
    string(REPLACE " " ";" folders "${batch}")
    set(sources "")
    foreach(folder IN LISTS folders)
      if(folder STREQUAL ".")
        file(GLOB found CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} *.cpp)
      else()
        file(GLOB_RECURSE found CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} ${folder}/*.cpp)
      endif()
      list(APPEND sources ${found})
    endforeach()
    if(ARG_EXCEPT)
      list(FILTER sources EXCLUDE REGEX "${ARG_EXCEPT}")
    endif()
    file(RELATIVE_PATH name ${PROJECT_SOURCE_DIR} "${CMAKE_CURRENT_SOURCE_DIR}/${batch}")
    braid_batch(files "${name}" ${sources})
    list(APPEND compiled ${files})
  endforeach()
  set(${result} ${compiled} PARENT_SCOPE)
endfunction()

# braid_batch(RESULT NAME SOURCE...): the same for one batch of sources, named from the repository root.
function(braid_batch result name)
  set(sources ${ARGN})
  if(NOT BRAID_BATCHES)
    list(TRANSFORM sources PREPEND ${PROJECT_SOURCE_DIR}/)
    set(${result} ${sources} PARENT_SCOPE)
    return()
  endif()
  # clang's analyzer looks into included sources only below a file of this name. The file's place and text are the
  # same in every checkout, and under FetchContent, so that they all share the compiler's cache.
  string(REGEX REPLACE "[^a-z0-9]+" "_" name "${name}")
  string(REGEX REPLACE "_$" "" name "${name}")
  set(file ${CMAKE_BINARY_DIR}/batches/UnifiedSource_${name}.cpp)
  list(TRANSFORM sources REPLACE "(.+)" "#include \"\\1\"  // NOLINT(bugprone-suspicious-include)\n")
  string(JOIN "" text ${sources})
  file(CONFIGURE OUTPUT ${file} CONTENT "${text}")
  set(${result} ${file} PARENT_SCOPE)
endfunction()

# braid_library(NAME BATCHES batch... [EXCEPT regex]): the library braid::NAME, with includes from the repository root.
function(braid_library name)
  braid_batches(sources ${ARGN})
  add_library(braid_${name} STATIC ${sources})
  add_library(braid::${name} ALIAS braid_${name})
  target_include_directories(braid_${name} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}>)
  set_target_properties(braid_${name} PROPERTIES EXPORT_NAME ${name})
  target_compile_features(braid_${name} PUBLIC cxx_std_20)
endfunction()
