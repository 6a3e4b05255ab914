add_library(shardtrain_merge STATIC merge_files.cpp outer_state.cpp rules.cpp)
target_link_libraries(shardtrain_merge PUBLIC shardtrain_common)

add_executable(shardtrain-averager main.cpp)
target_link_libraries(shardtrain-averager PRIVATE shardtrain_merge)

shardtrain_reuse_headers(shardtrain_merge shardtrain-averager)
