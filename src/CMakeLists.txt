# The kernels are embedded and loaded through the driver, so nothing registers them at load time.
set(generated ${CMAKE_CURRENT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${generated})
# In conda's layout it is only beside the nvcc that users run.
get_filename_component(beside_nvcc ${CMAKE_CUDA_COMPILER} DIRECTORY)
find_program(HOSTLINK_BIN2C bin2c HINTS ${CUDAToolkit_BIN_DIR} ${beside_nvcc} REQUIRED)
# Further arguments name the headers that the kernels include.
function(embed_kernels name)
  add_custom_command(OUTPUT ${generated}/${name}.inc
    COMMAND ${CMAKE_CUDA_COMPILER} -fatbin -std=c++20 -O3 ${HOSTLINK_GENCODE}
            -I${PROJECT_SOURCE_DIR}/include -I${CMAKE_CURRENT_SOURCE_DIR}
            ${CMAKE_CURRENT_SOURCE_DIR}/driver/cuda/${name}.cu
            -o ${name}.fatbin
    COMMAND ${HOSTLINK_BIN2C} --const --static --type longlong --padd 0
            --name hostlink_${name} ${name}.fatbin > ${generated}/${name}.inc
    DEPENDS driver/cuda/${name}.cu array/scalar.hpp ${ARGN})
endfunction()
embed_kernels(kernels driver/cuda/kernel_shapes.hpp array/conversion.hpp array/strided.hpp
  base/crc32_arithmetic.hpp codec/crc32_columns.hpp)
embed_kernels(codec_kernels codec/checksum.hpp codec/format.hpp codec/groups.hpp
  codec/splits.hpp driver/cuda/block_sums.hpp)
embed_kernels(row_kernels codec/format.hpp codec/groups.hpp codec/row_fetch.hpp codec/row_plan.hpp
  codec/row_work.hpp codec/splits.hpp driver/cuda/block_sums.hpp)
add_custom_target(hostlink_kernels
  DEPENDS ${generated}/kernels.inc ${generated}/codec_kernels.inc ${generated}/row_kernels.inc)

# The command and the tests link these objects directly, since they reach below the public interface.
add_library(hostlink_core OBJECT
  api/byte_range.cpp
  api/checkpoint.cpp
  api/checkpoint_manager.cpp
  api/configure.cpp
  api/copy.cpp
  api/front_end.cpp
  api/load.cpp
  api/migration.cpp
  api/new_arrays.cpp
  api/pipeline.cpp
  api/row_cache.cpp
  api/rows.cpp
  api/save.cpp
  api/spiller.cpp
  api/stable_buffer.cpp
  api/stash.cpp
  api/stored_array.cpp
  api/streamer.cpp
  api/verify.cpp
  array/array_ref.cpp
  array/conversion.cpp
  array/conversion_loops.cpp
  array/copy_loops.cpp
  array/dtype.cpp
  array/geometry.cpp
  array/host_copy.cpp
  array/overlap.cpp
  array/row_index.cpp
  array/strided.cpp
  array/vector_conversions.cpp
  base/crc32.cpp
  base/descriptor.cpp
  base/error.cpp
  base/machine.cpp
  base/mappings.cpp
  base/monitor.cpp
  base/numa.cpp
  base/openmp.cpp
  base/parallel.cpp
  base/parse.cpp
  base/process.cpp
  base/settings.cpp
  base/text.cpp
  base/waiting.cpp
  codec/host_codec.cpp
  codec/host_rows.cpp
  codec/host_unpack.cpp
  driver/cuda/contexts.cpp
  driver/cuda/counters.cpp
  driver/cuda/cuda_driver.cpp
  driver/cuda/cufile.cpp
  driver/cuda/engine_copies.cpp
  driver/cuda/graph_addresses.cpp
  driver/cuda/kernel_launch.cpp
  driver/cuda/library.cpp
  driver/cuda/pointers.cpp
  driver/cuda/traits.cpp
  driver/cuda/virtual_memory.cpp
  driver/driver.cpp
  driver/emulated/address_space.cpp
  driver/emulated/emulated_capture.cpp
  driver/emulated/emulated_driver.cpp
  driver/emulated/emulated_scatter.cpp
  driver/emulated/emulated_streams.cpp
  driver/emulated/emulated_unified.cpp
  driver/emulated/profiles.cpp
  driver/emulated/residency.cpp
  driver/emulated/work_queue.cpp
  driver/event.cpp
  driver/pooled_event.cpp
  driver/status.cpp
  driver/stream.cpp
  io/archives.cpp
  io/checksum_footer.cpp
  io/formats.cpp
  io/head_start.cpp
  io/host_read.cpp
  io/inflate.cpp
  io/inflated_member.cpp
  io/input_file.cpp
  io/json.cpp
  io/load.cpp
  io/manifest.cpp
  io/matching.cpp
  io/model_folder.cpp
  io/npy.cpp
  io/npy_types.cpp
  io/open.cpp
  io/output_file.cpp
  io/parsing.cpp
  io/pending_save.cpp
  io/read_checks.cpp
  io/safetensors.cpp
  io/shard_index.cpp
  io/shared_views.cpp
  io/source.cpp
  io/tensor_file.cpp
  io/verifier.cpp
  io/zip.cpp
  memory/advice.cpp
  memory/array_memory.cpp
  memory/block_list.cpp
  memory/buffers.cpp
  memory/classify.cpp
  memory/device_frees.cpp
  memory/device_view.cpp
  memory/host_pages.cpp
  memory/in_flight.cpp
  memory/kernel_table.cpp
  memory/page_reserve.cpp
  memory/pin_guard.cpp
  memory/pinned_budget.cpp
  memory/pinned_pool.cpp
  memory/pinned_region.cpp
  memory/shared_buffer.cpp
  memory/shared_pages.cpp
  memory/stable_range.cpp
  memory/untracked.cpp
  memory/workspace.cpp
  model/hardware.cpp
  model/overlap.cpp
  pipeline/report.cpp
  pipeline/runner.cpp
  pipeline/stage_streams.cpp
  pipeline/tuner.cpp
  pipeline/workload.cpp
  plan/batch.cpp
  plan/file_copy.cpp
  plan/new_pages.cpp
  plan/plan.cpp
  plan/route.cpp
  plan/segment_batch.cpp
  plan/segment_copy.cpp
  row_cache/cache_layout.cpp
  row_cache/host_fetch.cpp
  row_cache/row_caching.cpp
  row_cache/row_counts.cpp
  row_cache/row_source.cpp
  saving/background.cpp
  saving/file_plan.cpp
  saving/file_writers.cpp
  saving/folder_lock.cpp
  saving/folder_update.cpp
  saving/run_folder.cpp
  saving/save_order.cpp
  saving/save_plan.cpp
  saving/snapshot.cpp
  saving/window_reader.cpp
  staging/file_workers.cpp
  staging/lane.cpp
  staging/lane_set.cpp
  staging/method.cpp
  staging/pacer.cpp
  staging/slot_plan.cpp
  staging/stream_enqueuer.cpp
  staging/workers.cpp
  store/block_pool.cpp
  store/block_schedule.cpp
  store/checksums.cpp
  store/codec_work.cpp
  store/held_memory.cpp
  store/holding.cpp
  store/joined_entries.cpp
  store/restoring.cpp
  store/spilling.cpp
  store/staging_speed.cpp
  store/stored_state.cpp
  store/stored_values.cpp
  store/updating.cpp
  store/zeros.cpp
  streamer/buffer_map.cpp
  streamer/fixed_schedule.cpp
  streamer/forecast.cpp
  streamer/group_source.cpp
  streamer/residency.cpp
  streamer/sender.cpp
  streamer/stall_meter.cpp
  streamer/streaming.cpp
  transfer/device_sums.cpp
  transfer/inline_leg.cpp
  transfer/lane_pass.cpp
  transfer/page_faulters.cpp
  transfer/relay.cpp
  transfer/reroute.cpp
  transfer/rows.cpp
  transfer/stager.cpp
  transfer/storage_leg.cpp
  transfer/store_trials.cpp
  transfer/submit.cpp
  transfer/survey.cpp
  transfer/through_host.cpp
  transfer/transfer_state.cpp
  transfer/without_lane.cpp)
target_include_directories(hostlink_core PUBLIC ${PROJECT_SOURCE_DIR}/include .)
target_include_directories(hostlink_core SYSTEM PRIVATE ${generated})
if(HOSTLINK_ASSERTIONS)
  target_compile_definitions(hostlink_core PUBLIC HOSTLINK_ASSERTIONS)
endif()
if(HOSTLINK_UNITY)
  # Highway's files include themselves.
  hostlink_unite(hostlink_core array/copy_loops.cpp array/vector_conversions.cpp)
endif()
add_dependencies(hostlink_core hostlink_kernels)
target_link_libraries(hostlink_core PUBLIC
  CUDA::cudart_static fmt::fmt-header-only nlohmann_json::nlohmann_json
  isal minizip ZLIB::ZLIB Threads::Threads ${CMAKE_DL_LIBS})
if(HOSTLINK_PORTABLE)
  target_sources(hostlink_core PRIVATE array/highway_targets.cpp)
  target_include_directories(hostlink_core SYSTEM PRIVATE
    $<TARGET_PROPERTY:hwy::hwy,INTERFACE_INCLUDE_DIRECTORIES>)
  target_compile_definitions(hostlink_core PRIVATE
    "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SSE4|HWY_AVX3_DL|HWY_AVX3_ZEN4|HWY_AVX3_SPR)")
else()
  target_link_libraries(hostlink_core PUBLIC hwy::hwy)
endif()

add_library(hostlink SHARED)
add_library(hostlink::hostlink ALIAS hostlink)
target_link_libraries(hostlink PRIVATE hostlink_core)
target_include_directories(hostlink INTERFACE
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_compile_features(hostlink INTERFACE cxx_std_20)
# The static CUDA runtime stays hidden, and the library stays loaded while its threads live.
target_link_options(hostlink PRIVATE LINKER:--exclude-libs,ALL LINKER:-z,nodelete)
# Raise this in a release that changes the layout of a public type. Programs that were linked before
# then keep the library that they were built for.
set_target_properties(hostlink PROPERTIES SOVERSION 2)
