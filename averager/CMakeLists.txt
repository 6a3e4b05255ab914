shardtrain_library(dense_merge averager/dense protocol)
# This option changes no value, but lets loops that choose between two values be vectorised.
set_source_files_properties(dense/rules.cpp PROPERTIES COMPILE_OPTIONS -fno-trapping-math SKIP_PRECOMPILE_HEADERS ON)
target_include_directories(shardtrain_dense_merge SYSTEM PRIVATE ${EIGEN_INCLUDE_DIR})
# A plugin's own copy of Eigen, compiled for other instructions, must not stand in for this one.
set_source_files_properties(dense/newton_schulz.cpp PROPERTIES
  COMPILE_DEFINITIONS "Eigen=ShardtrainEigen;EIGEN_DONT_PARALLELIZE" SKIP_PRECOMPILE_HEADERS ON)

shardtrain_library(sparse_merge averager/sparse base)
target_link_libraries(shardtrain_sparse_merge PRIVATE ZLIB::ZLIB)

add_library(shardtrain_averager_command STATIC command.cpp)
shardtrain_headers(shardtrain_averager_command averager)
target_link_libraries(shardtrain_averager_command PUBLIC shardtrain_dense_merge shardtrain_sparse_merge)

add_executable(shardtrain-averager main.cpp)
target_link_libraries(shardtrain-averager PRIVATE shardtrain_averager_command)
shardtrain_reuse_headers(shardtrain_averager_command shardtrain-averager)
