add_executable(hostlink_targets harness.cpp managed.cpp occupy.cu pipeline_kernels.cu
  pipelines.cpp resources.cpp scaling.cpp sharing.cpp speed.cpp targets.cpp)
target_link_libraries(hostlink_targets PRIVATE
  hostlink::hostlink CUDA::cudart_static CLI11::CLI11 fmt::fmt-header-only)

# It forces each route in turn, and so reaches below the public interface.
add_executable(hostlink_routes harness.cpp routes.cpp scatter_kernels.cu)
target_link_libraries(hostlink_routes PRIVATE hostlink_core)

# It also launches the codec's kernels by themselves.
add_executable(hostlink_stash harness.cpp stash.cpp weights.cu)
target_link_libraries(hostlink_stash PRIVATE hostlink_core CLI11::CLI11)

if(HOSTLINK_UNITY)
  hostlink_unite(hostlink_stash)
  hostlink_unite(hostlink_targets)
  hostlink_unite(hostlink_routes)
endif()
