find_package(Python 3.10 QUIET COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
if(NOT Python_FOUND)
  message(FATAL_ERROR "hostlink needs Python's headers, which were not found. "
                      "On Debian or Ubuntu: sudo apt-get install python3-dev")
endif()

# Sets `variable` to the folder of an installed Python package, without importing it.
function(hostlink_python_package variable module pip_name)
  execute_process(
    COMMAND ${Python_EXECUTABLE} -c
            "import importlib.util as u; print(u.find_spec('${module}').submodule_search_locations[0])"
    OUTPUT_VARIABLE folder OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  if(NOT folder)
    message(FATAL_ERROR "hostlink needs ${pip_name}, which was not found: pip install ${pip_name}")
  endif()
  set(${variable} ${folder} PARENT_SCOPE)
endfunction()

hostlink_python_package(nanobind_folder nanobind nanobind)
hostlink_python_package(dlpack_folder tvm_ffi apache-tvm-ffi)
find_package(nanobind CONFIG REQUIRED PATHS ${nanobind_folder}/cmake NO_DEFAULT_PATH)

set_directory_properties(PROPERTIES COMPILE_OPTIONS "")  # nanobind's own sources are built here too.
nanobind_add_module(_core STABLE_ABI NB_SUPPRESS_WARNINGS
  native/dlpack.cpp
  native/emulated_allocator.cpp
  native/files.cpp
  native/gil.cpp
  native/graphs.cpp
  native/memory.cpp
  native/module.cpp
  native/pipeline.cpp
  native/resize_guard.cpp
  native/row_cache.cpp
  native/saving.cpp
  native/spiller.cpp
  native/stable.cpp
  native/stash.cpp
  native/store.cpp
  native/streamer.cpp
  native/streams.cpp
  native/tensor.cpp
  native/transfers.cpp
  native/unified.cpp
  native/view.cpp)
if(HOSTLINK_UNITY)
  hostlink_unite(_core)
endif()
target_compile_options(_core PRIVATE -Wall -Wextra)
target_compile_definitions(_core PRIVATE HOSTLINK_VERSION="${PROJECT_VERSION}")
target_include_directories(_core SYSTEM PRIVATE ${dlpack_folder}/include)
target_link_libraries(_core PRIVATE hostlink_core)
# Only the entry point is exported, so that nothing clashes with a framework or with libhostlink.so.
file(WRITE ${CMAKE_CURRENT_BINARY_DIR}/exports.map "{ global: PyInit__core; local: *; };")
target_link_options(_core PRIVATE LINKER:--version-script=${CMAKE_CURRENT_BINARY_DIR}/exports.map)

# The wheel carries the command.
set_target_properties(_core PROPERTIES INSTALL_RPATH $ORIGIN/lib)
set_target_properties(hostlink_cli PROPERTIES INSTALL_RPATH $ORIGIN/../lib)
install(TARGETS _core DESTINATION hostlink)
install(TARGETS hostlink_cli DESTINATION hostlink/bin)

# It also carries Highway, ISA-L and minizip where they are shared libraries.
if(HOSTLINK_PORTABLE)
  return()
endif()
get_target_property(highway_type hwy::hwy TYPE)
if(highway_type STREQUAL SHARED_LIBRARY)
  install(FILES $<TARGET_FILE:hwy::hwy> DESTINATION hostlink/lib
          RENAME $<TARGET_SONAME_FILE_NAME:hwy::hwy>)
endif()
foreach(library ${HOSTLINK_ISAL} ${HOSTLINK_MINIZIP})
  file(REAL_PATH ${library} real_file)
  if(real_file MATCHES "lib[a-z]+\\.so\\.[0-9]+")
    install(FILES ${real_file} DESTINATION hostlink/lib RENAME ${CMAKE_MATCH_0})
  endif()
endforeach()
