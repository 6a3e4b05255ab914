add_library(shardtrain_merge STATIC
  merge_files.cpp merge_parts.cpp merge_plan.cpp merge_source.cpp outer_state.cpp relay.cpp rules.cpp)
target_link_libraries(shardtrain_merge PUBLIC shardtrain_base)
# Changes no value, but lets loops that choose between two be vectorised.
set_source_files_properties(rules.cpp PROPERTIES COMPILE_OPTIONS -fno-trapping-math SKIP_PRECOMPILE_HEADERS ON)

add_library(shardtrain_sparse STATIC
  sparse_index.cpp sparse_lines.cpp sparse_merge.cpp sparse_recognition.cpp sparse_selection.cpp)
target_link_libraries(shardtrain_sparse PUBLIC shardtrain_base PRIVATE ZLIB::ZLIB)

add_library(shardtrain_averager_command STATIC command.cpp)
target_link_libraries(shardtrain_averager_command PUBLIC shardtrain_merge shardtrain_sparse)

add_executable(shardtrain-averager main.cpp)
target_link_libraries(shardtrain-averager PRIVATE shardtrain_averager_command)

shardtrain_reuse_headers(shardtrain_merge shardtrain_sparse shardtrain_averager_command shardtrain-averager)
