function(hostlink_example source device)
  cmake_path(GET source STEM name)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE hostlink::hostlink)
  add_test(NAME example.${name} COMMAND ${name})
  set_tests_properties(example.${name} PROPERTIES
    ENVIRONMENT HOSTLINK_DEVICE=${device} SKIP_RETURN_CODE 77 TIMEOUT 120)
endfunction()

hostlink_example(round_trip.cpp emulated)
hostlink_example(stash_weights.cpp emulated)
hostlink_example(overlap.cu cuda)
hostlink_example(stream_layers.cu cuda)
hostlink_example(pipeline.cu cuda)
