# The libraries that `hostlink run` and `hostlink trace` put into other programs.
function(hostlink_injected name exports)
  add_library(${name} MODULE ${ARGN})
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/src)
  file(GENERATE OUTPUT ${name}.map CONTENT "{ global: ${exports}; local: *; };")
  target_link_options(${name} PRIVATE
    LINKER:--version-script=${CMAKE_CURRENT_BINARY_DIR}/${name}.map LINKER:-z,nodelete LINKER:--as-needed)
  target_link_libraries(${name} PRIVATE ${CMAKE_DL_LIBS})
  set_target_properties(${name} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
  add_dependencies(hostlink_cli ${name})
  if(SKBUILD)
    set_target_properties(${name} PROPERTIES INSTALL_RPATH $ORIGIN)
    install(TARGETS ${name} DESTINATION hostlink/lib)
  else()
    install(TARGETS ${name} DESTINATION ${CMAKE_INSTALL_LIBDIR}/hostlink)
  endif()
endfunction()

hostlink_injected(hostlink_engine hostlink_reroute engine.cpp)
target_link_libraries(hostlink_engine PRIVATE hostlink_core)

# A sanitizer's runtime cannot be put into a program that was built without it.
hostlink_drop_sanitizers()

hostlink_injected(hostlink_preload "cu*; dlsym" preload.cpp)
# Whatever the build type: see the end of preload.cpp.
target_compile_options(hostlink_preload PRIVATE
  -O2 -foptimize-sibling-calls -fno-exceptions -fno-threadsafe-statics)
target_link_options(hostlink_preload PRIVATE LINKER:-Bsymbolic)

hostlink_injected(hostlink_trace_hooks "_exit; _Exit; cupti*; hostlink_trace_hooks" trace_hooks.cpp)
target_compile_options(hostlink_trace_hooks PRIVATE -fno-exceptions)

find_path(CUPTI_INCLUDE_DIR cupti.h HINTS ${CUDAToolkit_INCLUDE_DIRS}
  ${CUDAToolkit_BIN_DIR}/../extras/CUPTI/include)
if(CUPTI_INCLUDE_DIR)
  hostlink_injected(hostlink_tracer InitializeInjection cupti_library.cpp trace_sender.cpp tracer.cpp)
  target_include_directories(hostlink_tracer SYSTEM PRIVATE ${CUPTI_INCLUDE_DIR} ${CUDAToolkit_INCLUDE_DIRS})
  target_link_libraries(hostlink_tracer PRIVATE Threads::Threads)
  # So that it neither needs nor displaces the program's own C++ runtime.
  target_link_options(hostlink_tracer PRIVATE -static-libstdc++)
  hostlink_unite(hostlink_tracer)
else()
  message(WARNING "cupti.h was not found, so `hostlink trace` will not work. It is part of the "
                  "CUDA toolkit; set CUPTI_INCLUDE_DIR if it is somewhere unusual.")
endif()
