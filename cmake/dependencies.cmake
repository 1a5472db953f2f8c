function(hostlink_stop_as_too_old what)
  message(FATAL_ERROR "${what} is too old for hostlink. scripts/toolchain.sh runs a command with "
                      "conda-forge's compiler and libraries instead, and needs micromamba:\n"
                      "  make clean\n"
                      "  scripts/toolchain.sh make bench\n"
                      "  scripts/toolchain.sh pip install .\n")
endfunction()

# find_package, with an error that says what to do. Nothing is ever downloaded.
macro(hostlink_require package debian_name)
  find_package(${package} QUIET ${ARGN})
  if(NOT ${package}_FOUND)
    execute_process(COMMAND dpkg-query --status ${debian_name} OUTPUT_VARIABLE state ERROR_QUIET)
    if(state MATCHES "ok installed")
      hostlink_stop_as_too_old("The installed ${debian_name}, in which CMake finds no ${package},")
    endif()
    message(FATAL_ERROR "hostlink needs ${package}, which was not found. "
                        "On Debian or Ubuntu: sudo apt-get install ${debian_name}")
  endif()
endmacro()

if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 11)
  hostlink_stop_as_too_old("g++ ${CMAKE_CXX_COMPILER_VERSION}")
endif()

find_package(CUDAToolkit 12.4 QUIET)
if(NOT CUDAToolkit_FOUND)
  message(FATAL_ERROR "hostlink needs the CUDA toolkit, 12.4 or later, which was not found. "
                      "Install it from https://developer.nvidia.com/cuda-downloads, and put nvcc "
                      "on PATH or set CUDAToolkit_ROOT.")
endif()

find_package(Threads REQUIRED)
hostlink_require(hwy libhwy-dev CONFIG)
hostlink_require(fmt libfmt-dev CONFIG)
hostlink_require(CLI11 libcli11-dev CONFIG)
hostlink_require(nlohmann_json nlohmann-json3-dev CONFIG)
hostlink_require(ZLIB zlib1g-dev)

# The same for a library that comes with no CMake package. It becomes the target `name`.
function(hostlink_require_library name header title debian_name)
  string(TOUPPER HOSTLINK_${name} found)
  find_library(${found} ${name})
  find_path(${found}_INCLUDE ${header})
  if(NOT ${found} OR NOT ${found}_INCLUDE)
    message(FATAL_ERROR "hostlink needs ${title}, which was not found. "
                        "On Debian or Ubuntu: sudo apt-get install ${debian_name}")
  endif()
  add_library(${name} UNKNOWN IMPORTED)
  set_target_properties(${name} PROPERTIES IMPORTED_LOCATION ${${found}}
                        INTERFACE_INCLUDE_DIRECTORIES ${${found}_INCLUDE})
endfunction()

hostlink_require_library(isal isa-l/crc.h ISA-L libisal-dev)
hostlink_require_library(minizip minizip/unzip.h minizip libminizip-dev)
