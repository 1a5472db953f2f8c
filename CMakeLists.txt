cmake_minimum_required(VERSION 3.22)
project(hostlink VERSION 0.1.0 LANGUAGES CXX
        DESCRIPTION "Copies between host memory, files and NVIDIA GPUs at the speed of the link")

include(GNUInstallDirs)
include(cmake/options.cmake)
include(cmake/dependencies.cmake)
include(cmake/cuda_architectures.cmake)

add_subdirectory(src)
add_subdirectory(cli)
if(SKBUILD)
  add_subdirectory(python)
else()
  include(cmake/install.cmake)
endif()

if(BUILD_TESTING)
  include(cmake/cuda_language.cmake)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(examples)
  add_subdirectory(bench)
endif()
