cmake_minimum_required(VERSION 3.27)
project(shardtrain VERSION 0.1.0 LANGUAGES C CXX)

option(SHARDTRAIN_WERROR "Treat compiler warnings as errors" OFF)
option(SHARDTRAIN_TESTS "Build the unit tests, which need doctest and RapidCheck" ON)

include(cmake/Settings.cmake)
include(cmake/Dependencies.cmake)
include(cmake/BuildName.cmake)
include(cmake/Libraries.cmake)

add_subdirectory(lib)
add_subdirectory(averager)
add_subdirectory(worker)
add_subdirectory(orchestrator)
add_custom_target(programs DEPENDS orchestrate shardtrain-worker shardtrain-averager)

include(cmake/Install.cmake)

if(SHARDTRAIN_TESTS)
  add_subdirectory(tests)
  add_subdirectory(bench)
  add_subdirectory(examples)
endif()
