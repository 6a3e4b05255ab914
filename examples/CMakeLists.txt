# Builds on its own too, against an installed shardtrain:
#   cmake -S examples -B plugins -DCMAKE_PREFIX_PATH=PREFIX && cmake --build plugins
cmake_minimum_required(VERSION 3.25)
project(shardtrain_examples LANGUAGES CXX)

if(PROJECT_IS_TOP_LEVEL)
  find_package(shardtrain 0.1 REQUIRED COMPONENTS model_plugin)
else()
  set(shardtrain_INCLUDE_DIR ${shardtrain_SOURCE_DIR}/include)
  include(../cmake/PluginTargets.cmake)
endif()

add_library(cifar_records MODULE data_plugin/cifar_records.cpp)
target_link_libraries(cifar_records PRIVATE shardtrain::data_plugin)

add_library(residual_mlp MODULE model_plugin/residual_mlp.cpp)
target_link_libraries(residual_mlp PRIVATE shardtrain::model_plugin)

set_target_properties(cifar_records residual_mlp PROPERTIES PREFIX "")
