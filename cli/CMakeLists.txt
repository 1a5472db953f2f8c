# The tests link these objects too.
add_library(hostlink_commands OBJECT
  bench/command.cpp
  bench/measure.cpp
  bench/memory_kinds.cpp
  bench/page.cpp
  bench/report.cpp
  bench/workspace.cpp
  host_description.cpp
  html.cpp
  info/facts.cpp
  info/pci_link.cpp
  info/report.cpp
  info/verdict.cpp
  output.cpp
  plan/machine.cpp
  plan/plan.cpp
  progress.cpp
  run/command.cpp
  trace/analysis.cpp
  trace/command.cpp
  trace/findings.cpp
  trace/listener.cpp
  trace/recording.cpp
  trace/report.cpp
  trace/sketch.cpp
  trace/timeline_file.cpp
  verify.cpp
  wrap/child.cpp
  wrap/preload.cpp
  wrap/witness.cpp)
target_include_directories(hostlink_commands PUBLIC . ${PROJECT_SOURCE_DIR}/inject)
file(RELATIVE_PATH libraries ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR}/hostlink)
target_compile_definitions(hostlink_commands PUBLIC HOSTLINK_VERSION="${PROJECT_VERSION}"
  PRIVATE HOSTLINK_LIBRARIES_FROM_COMMAND="${libraries}")
target_link_libraries(hostlink_commands PUBLIC hostlink_core)
if(HOSTLINK_UNITY)
  hostlink_unite(hostlink_commands WHOLE)
endif()

add_executable(hostlink_cli main.cpp)
target_link_libraries(hostlink_cli PRIVATE hostlink_commands hostlink_core CLI11::CLI11)
set_target_properties(hostlink_cli PROPERTIES
  OUTPUT_NAME hostlink RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

# Nothing that is timed is in these, and they are the slowest to optimise.
foreach(target hostlink_commands hostlink_cli)
  target_compile_options(${target} PRIVATE $<$<CONFIG:Release>:-O1>)
endforeach()
