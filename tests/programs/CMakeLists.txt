# Programs that know nothing of hostlink, for `hostlink run` and `hostlink trace`.
hostlink_drop_sanitizers()
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/programs)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/programs)

add_library(fake_cuda SHARED fake_cuda.cpp)
target_include_directories(fake_cuda PRIVATE ${PROJECT_SOURCE_DIR}/inject)
set_target_properties(fake_cuda PROPERTIES OUTPUT_NAME fake_cuda NO_SONAME ON)
target_link_options(fake_cuda PRIVATE LINKER:-soname,libcuda.so.1 LINKER:-Bsymbolic)
add_executable(fake_client fake_client.cpp)
target_link_libraries(fake_client PRIVATE ${CMAKE_DL_LIBS})
add_dependencies(hostlink_tests fake_cuda fake_client)

if(NOT HOSTLINK_SANITIZE)
  add_executable(planted planted.cu)
  add_executable(unmodified unmodified.cu)
  add_dependencies(hostlink_tests planted unmodified)
endif()
