file(GLOB pages CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/README.md ${PROJECT_SOURCE_DIR}/docs/*.md)
add_custom_command(OUTPUT blocks.inc
  COMMAND awk -f ${CMAKE_CURRENT_SOURCE_DIR}/blocks.awk ${pages} > blocks.inc
  DEPENDS blocks.awk ${pages})
add_custom_target(manual_blocks DEPENDS blocks.inc)

add_executable(manual manual.cu)
add_dependencies(manual manual_blocks)
target_include_directories(manual SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(manual PRIVATE hostlink::hostlink)
foreach(device emulated cuda)
  add_test(NAME example.manual.${device} COMMAND manual)
  set_tests_properties(example.manual.${device} PROPERTIES
    ENVIRONMENT HOSTLINK_DEVICE=${device} SKIP_RETURN_CODE 77 TIMEOUT 120)
endforeach()
