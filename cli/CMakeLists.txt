add_executable(hostlink_cli
  bench/command.cpp
  bench/measure.cpp
  bench/memory_kinds.cpp
  bench/report.cpp
  bench/workspace.cpp
  host_description.cpp
  main.cpp
  plan/machine.cpp
  plan/plan.cpp
  progress.cpp)
target_include_directories(hostlink_cli PRIVATE .)
target_compile_definitions(hostlink_cli PRIVATE HOSTLINK_VERSION="${PROJECT_VERSION}")
target_link_libraries(hostlink_cli PRIVATE hostlink_core CLI11::CLI11 nlohmann_json::nlohmann_json)
set_target_properties(hostlink_cli PROPERTIES
  OUTPUT_NAME hostlink RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
if(HOSTLINK_UNITY)
  hostlink_unite(hostlink_cli)
endif()
