option(BUILD_TESTING "Build the tests, examples and benchmarks" ${PROJECT_IS_TOP_LEVEL})
option(HOSTLINK_WERROR "Treat warnings as errors" OFF)
option(HOSTLINK_ASSERTIONS "Check the library's invariants, as the tests' builds do" OFF)
option(HOSTLINK_UNITY "Compile each folder as one file, which halves a clean build" ON)
set(HOSTLINK_SANITIZE "" CACHE STRING "Sanitizers, such as address,undefined or thread")

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)

add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wshadow>")
if(HOSTLINK_WERROR)
  add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-Werror>)
endif()
# A wheel from scripts/toolchain.sh has every library but the C runtime linked in and hidden.
if(SKBUILD AND DEFINED ENV{HOSTLINK_TOOLCHAIN})
  set(HOSTLINK_PORTABLE ON)
  set(ZLIB_USE_STATIC_LIBS ON)
  add_link_options(-static-libstdc++ LINKER:--exclude-libs,ALL)
endif()
if(HOSTLINK_SANITIZE)
  add_compile_options(
    "$<$<COMPILE_LANGUAGE:CXX>:-fsanitize=${HOSTLINK_SANITIZE};-fno-sanitize-recover=all>")
  add_link_options(-fsanitize=${HOSTLINK_SANITIZE})
endif()

# For the rest of the current folder's targets.
macro(hostlink_drop_sanitizers)
  if(HOSTLINK_SANITIZE)
    add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-fno-sanitize=all>)
    set_directory_properties(PROPERTIES LINK_OPTIONS "")
  endif()
endmacro()

# Compiles each folder of a target as one file, or with WHOLE all of it. Further arguments name files
# that stay apart.
function(hostlink_unite target)
  get_target_property(sources ${target} SOURCES)
  list(FILTER sources INCLUDE REGEX "^[a-z].*\\.cpp$")
  list(REMOVE_ITEM sources ${ARGN} "")
  foreach(source IN LISTS sources)
    string(REGEX MATCH "^[a-z_]*/" folder ${source})
    string(REPLACE "/" "" folder "${folder}")
    if(WHOLE IN_LIST ARGN)
      set(folder "")
    endif()
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP in_${folder})
  endforeach()
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP
    UNITY_BUILD_CODE_BEFORE_INCLUDE "// NOLINTNEXTLINE(bugprone-suspicious-include)")
  # GCC gives these falsely in united files.
  target_compile_options(${target} PRIVATE
    "$<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-subobject-linkage;-Wno-maybe-uninitialized>")
endfunction()
