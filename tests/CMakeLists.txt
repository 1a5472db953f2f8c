hostlink_require(GTest libgtest-dev CONFIG)
hostlink_require(rapidcheck librapidcheck-dev CONFIG)
include(GoogleTest)

add_executable(hostlink_tests
  api/allocator_test.cpp
  api/profiler_test.cpp
  array/conversion_test.cpp
  array/geometry_test.cpp
  array/host_loops_test.cpp
  array/overlap_test.cpp
  base/machine_test.cpp
  base/parse_test.cpp
  base/settings_test.cpp
  codec/codec_test.cpp
  driver/conformance_test.cpp
  driver/context_test.cpp
  driver/status_test.cpp
  driver/stream_test.cpp
  driver/traits_test.cpp
  interface/interface_test.cpp
  io/checksums_test.cpp
  io/file_system.cpp
  io/folder_test.cpp
  io/npz_test.cpp
  io/reading_test.cpp
  io/storage_route_test.cpp
  io/writing_test.cpp
  memory/array_memory_test.cpp
  memory/block_list_test.cpp
  memory/buffers_test.cpp
  memory/device_view_test.cpp
  memory/managed_test.cpp
  memory/ownership_test.cpp
  memory/page_reserve_test.cpp
  memory/pin_guard_test.cpp
  memory/shared_buffer_test.cpp
  memory/stable_buffer_test.cpp
  model/model_test.cpp
  pipeline/pipeline_test.cpp
  pipeline/tuner_test.cpp
  plan/plan_test.cpp
  plan/route_test.cpp
  soak/features.cpp
  soak/jobs.cpp
  soak/soak_test.cpp
  row_cache/plain_cache_test.cpp
  row_cache/row_cache_test.cpp
  saving/background_test.cpp
  saving/crash_test.cpp
  saving/manager_test.cpp
  saving/order_test.cpp
  saving/rivals_test.cpp
  saving/shards_test.cpp
  staging/lane_test.cpp
  staging/protocol_test.cpp
  store/shortage_test.cpp
  store/spiller_test.cpp
  store/stash_test.cpp
  store/stored_array_test.cpp
  store/update_test.cpp
  streamer/captured_step_test.cpp
  streamer/forecast_test.cpp
  streamer/layout_test.cpp
  streamer/random_order_test.cpp
  streamer/streamer_test.cpp
  support/conversion_cases.cpp
  support/cuda_rig.cu
  support/main.cpp
  support/memory.cpp
  support/numbers.cpp
  support/rig.cpp
  support/support.cpp
  support/values.cpp
  support/weights.cpp
  transfer/array_copy_test.cpp
  transfer/capture_test.cpp
  transfer/copy_test.cpp
  transfer/devices_test.cpp
  transfer/failure_test.cpp
  transfer/new_memory_test.cpp
  transfer/order_test.cpp
  transfer/per_thread_build.cpp
  transfer/program.cpp
  transfer/property_test.cpp
  transfer/random_copy.cpp
  transfer/reroute_test.cpp
  transfer/rows_test.cpp
  transfer/segments_test.cpp
  transfer/store_trials_test.cpp
  transfer/submit_test.cpp)
target_include_directories(hostlink_tests PRIVATE .)
target_link_libraries(hostlink_tests PRIVATE
  hostlink_core GTest::gtest rapidcheck nlohmann_json::nlohmann_json)
# The command adds nothing for ThreadSanitizer to find, and is slow to build.
if(NOT HOSTLINK_SANITIZE STREQUAL thread)
  target_sources(hostlink_tests PRIVATE
    cli/bench_test.cpp cli/info_test.cpp cli/plan_test.cpp cli/run_test.cpp cli/trace_test.cpp)
  target_link_libraries(hostlink_tests PRIVATE hostlink_commands)
  add_dependencies(hostlink_tests hostlink_cli)
  add_subdirectory(programs)
endif()
if(NOT HOSTLINK_SANITIZE)
  target_sources(hostlink_tests PRIVATE cli/stand_in_test.cpp)
endif()
target_compile_options(hostlink_tests PRIVATE $<$<AND:$<CONFIG:Release>,$<COMPILE_LANGUAGE:CXX>>:-O1>)
# For io/file_system.cpp.
target_link_options(hostlink_tests PRIVATE LINKER:--wrap=open,--wrap=pread,--wrap=pwrite,--wrap=fsync
  LINKER:--wrap=close,--wrap=fallocate,--wrap=fchmod,--wrap=lockf,--wrap=linkat
  LINKER:--wrap=rename,--wrap=unlink,--wrap=fstat,--wrap=lstat,--wrap=stat)
# For transfer/submit_test.cpp.
target_link_options(hostlink_tests PRIVATE LINKER:--wrap=_Znwm)
target_precompile_headers(hostlink_tests PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:<gtest/gtest.h$<ANGLE-R>>")
if(HOSTLINK_UNITY)
  hostlink_unite(hostlink_tests api/profiler_test.cpp transfer/per_thread_build.cpp)
endif()
# Beside the command, where the tests look for it.
set_target_properties(hostlink_tests PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

# On the emulated device, each test in a process of its own. Those of several GiB run one at a time.
set(emulated ENVIRONMENT HOSTLINK_DEVICE=emulated TIMEOUT 300)
gtest_discover_tests(hostlink_tests TEST_PREFIX emulated. TEST_FILTER -large_copy.*
  DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 PROPERTIES ${emulated})
gtest_discover_tests(hostlink_tests TEST_PREFIX emulated. TEST_FILTER large_copy.*
  DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 PROPERTIES ${emulated} RESOURCE_LOCK memory)

# What depends on a machine's traits, on each kind of machine.
set(by_traits conformance.* machine.* managed.* view_of_host.* storage_route.by_default*
  bench_command.measures* random_programs.match_a_serial_run array_copy.is_right_by_every_route
  save_order.*)
list(JOIN by_traits : by_traits)
set(machines grace,wsl,hmm,pcie nvlink,nvlink,nvlink,nvlink)
if(HOSTLINK_SANITIZE STREQUAL thread)
  set(by_traits machine.*)
elseif(NOT HOSTLINK_SANITIZE)
  list(APPEND machines wsl pcie hmm grace 4)
endif()
foreach(machine IN LISTS machines)
  add_test(NAME emulated.machine.${machine} COMMAND hostlink_tests --gtest_filter=${by_traits})
  set_tests_properties(emulated.machine.${machine} PROPERTIES
    ENVIRONMENT HOSTLINK_DEVICE=emulated:${machine} TIMEOUT 300)
endforeach()

# The CUDA back end over the stand-in for the driver, as each driver that it plays.
set(by_driver array_copy.* capture.* checksums.refuse_* conformance.* context.* copy.* dead_context.* loading.*
  managed.* order.* pinning.* reading.* relay.* row_cache.* rows.* save_order.* segments.* view_of_host.*
  stable.* stash.takes_* update.*)
list(JOIN by_driver : by_driver)
if(NOT HOSTLINK_SANITIZE)
  foreach(driver current old_driver old_gpu no_memory_operations wsl)
    add_test(NAME stand_in.${driver} COMMAND hostlink_tests --gtest_filter=${by_driver})
    set_tests_properties(stand_in.${driver} PROPERTIES TIMEOUT 300
      ENVIRONMENT "HOSTLINK_DEVICE=cuda;STAND_IN_DRIVER=${driver}"
      ENVIRONMENT_MODIFICATION LD_LIBRARY_PATH=path_list_prepend:${PROJECT_BINARY_DIR}/stand_in)
  endforeach()
endif()

# The same tests on a GPU, in one process, since starting CUDA is slow.
add_test(NAME gpu.all COMMAND hostlink_tests)
add_test(NAME gpu.one_hardware_queue
  COMMAND hostlink_tests --gtest_filter=many_streams.*:random_programs.match_a_serial_run)
set_tests_properties(gpu.all gpu.one_hardware_queue PROPERTIES
  ENVIRONMENT HOSTLINK_DEVICE=cuda SKIP_RETURN_CODE 77 RUN_SERIAL ON TIMEOUT 900)
foreach(capability kernels stream_memory_operations batch_copy)
  add_test(NAME gpu.without.${capability} COMMAND hostlink_tests --gtest_filter=${by_driver})
  set_tests_properties(gpu.without.${capability} PROPERTIES SKIP_RETURN_CODE 77 RUN_SERIAL ON
    ENVIRONMENT "HOSTLINK_DEVICE=cuda;HOSTLINK_WITHOUT=${capability}" TIMEOUT 300)
endforeach()
set_property(TEST gpu.one_hardware_queue APPEND PROPERTY ENVIRONMENT CUDA_DEVICE_MAX_CONNECTIONS=1)

if(NOT HOSTLINK_SANITIZE)
  add_subdirectory(stand_in)
  add_subdirectory(manual)
  add_test(NAME package COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/package/check.sh ${PROJECT_BINARY_DIR})
  set_tests_properties(package PROPERTIES ${emulated})
endif()
