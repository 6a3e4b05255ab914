add_executable(stand-in-worker stand_in_worker.cpp)
target_link_libraries(stand-in-worker PRIVATE shardtrain_worker_core)
shardtrain_reuse_headers(stand-in-worker)
