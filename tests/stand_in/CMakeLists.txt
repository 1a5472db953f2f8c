# A libcuda.so.1 over the emulated device, so that the CUDA back end runs where there is no GPU.
add_library(stand_in SHARED entry_points.cpp machine.cpp memory_calls.cpp stream_calls.cpp work_calls.cpp)
target_include_directories(stand_in PRIVATE ..)
target_link_libraries(stand_in PRIVATE hostlink_core)
target_compile_options(stand_in PRIVATE $<$<CONFIG:Release>:-O1>)
file(GENERATE OUTPUT exports.map CONTENT "{ global: cu[A-Z]*; stand_in_rig; local: *; };")
target_link_options(stand_in PRIVATE LINKER:--version-script=${CMAKE_CURRENT_BINARY_DIR}/exports.map)
set_target_properties(stand_in PROPERTIES
  OUTPUT_NAME cuda SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/stand_in)
hostlink_unite(stand_in)
add_dependencies(hostlink_tests stand_in)
