add_library(shardtrain_merge STATIC merge_files.cpp outer_state.cpp rules.cpp)
target_link_libraries(shardtrain_merge PUBLIC shardtrain_common)

add_library(shardtrain_sparse STATIC
  sparse_index.cpp sparse_lines.cpp sparse_merge.cpp sparse_recognition.cpp sparse_selection.cpp)
target_link_libraries(shardtrain_sparse PUBLIC shardtrain_common PRIVATE ZLIB::ZLIB)

add_executable(shardtrain-averager main.cpp)
target_link_libraries(shardtrain-averager PRIVATE shardtrain_merge shardtrain_sparse)

shardtrain_reuse_headers(shardtrain_merge shardtrain_sparse shardtrain-averager)
