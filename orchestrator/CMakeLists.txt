#                  name     folder                uses
shardtrain_library(pool     orchestrator/pool     dense_merge launch report)
shardtrain_library(dtrain   orchestrator/dtrain   pool sparse_merge)
shardtrain_library(commands orchestrator/commands dtrain loader)

add_executable(orchestrate main.cpp)
target_link_libraries(orchestrate PRIVATE shardtrain_commands)
shardtrain_reuse_headers(orchestrate)
