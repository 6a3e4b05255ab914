add_library(shardtrain_orchestration STATIC
  console.cpp local_launcher.cpp process.cpp round_loop.cpp run_averager.cpp task_queue.cpp worker_pool.cpp)
target_link_libraries(shardtrain_orchestration PUBLIC shardtrain_common PRIVATE Boost::process)
# Many clusters run kernels from before pidfd_open.
target_compile_definitions(shardtrain_orchestration PRIVATE BOOST_PROCESS_V2_DISABLE_PIDFD_OPEN)

add_executable(orchestrate main.cpp)
target_link_libraries(orchestrate PRIVATE shardtrain_orchestration shardtrain_loader)

shardtrain_reuse_headers(shardtrain_orchestration orchestrate)
