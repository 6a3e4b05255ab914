add_library(shardtrain_orchestration STATIC
  launch/batch_launcher.cpp launch/child_launcher.cpp launch/grid_engine.cpp launch/job_script.cpp
  launch/lsf.cpp launch/run_queue.cpp launch/scheduler.cpp launch/slurm.cpp
  pool/crew.cpp pool/crew_losses.cpp pool/pool_size.cpp pool/task_queue.cpp pool/worker_pool.cpp
  console.cpp needs.cpp round_loop.cpp run_averager.cpp split_merge.cpp)
target_link_libraries(shardtrain_orchestration PUBLIC shardtrain_loader shardtrain_merge shardtrain_process)
set_source_files_properties(launch/job_script.cpp PROPERTIES
  COMPILE_DEFINITIONS SHARDTRAIN_MPIEXEC="${MPIEXEC_EXECUTABLE}")

add_library(shardtrain_dtrain STATIC
  dtrain/attempt.cpp dtrain/command.cpp dtrain/corpus.cpp dtrain/dtrain_run.cpp dtrain/options.cpp
  dtrain/resume.cpp dtrain/shard_pool.cpp dtrain/sharding.cpp)
target_include_directories(shardtrain_dtrain SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR})
target_link_libraries(shardtrain_dtrain PUBLIC shardtrain_orchestration shardtrain_sparse)

add_executable(orchestrate
  commands/cancel.cpp commands/dry_run.cpp commands/inspect.cpp commands/report.cpp commands/schema.cpp
  commands/starter_config.cpp commands/status.cpp commands/submit.cpp commands/train.cpp main.cpp)
target_link_libraries(orchestrate PRIVATE shardtrain_dtrain shardtrain_orchestration)

shardtrain_reuse_headers(shardtrain_dtrain shardtrain_orchestration orchestrate)
