# What needs no LibTorch, and so is quick to compile and to test.
add_library(shardtrain_worker_core STATIC
  command/command_learner.cpp command/conversation.cpp command/draft.cpp
  device/gpu_list.cpp learning_rate.cpp partial_result.cpp pool_member.cpp time_budget.cpp)
target_link_libraries(shardtrain_worker_core PUBLIC shardtrain_loader shardtrain_process)

add_library(shardtrain_group STATIC mpi/group.cpp mpi/roll_call.cpp)
target_link_libraries(shardtrain_group PUBLIC shardtrain_common PRIVATE MPI::MPI_CXX)

add_library(shardtrain_kernels STATIC cpu/kernels.cpp cpu/tiling.cpp)
target_compile_options(shardtrain_kernels PRIVATE -Wno-psabi) # vectors cross no function's border

add_library(shardtrain_training STATIC
  cpu/convolutions.cpp cpu/epilogue.cpp device/arithmetic.cpp device/uploader.cpp
  models/layer_list.cpp models/model.cpp models/operations.cpp models/plugin_model.cpp models/script_model.cpp
  models/stage.cpp
  mpi/bucket.cpp mpi/gradient_buckets.cpp mpi/joint_exchange.cpp mpi/rank_merge.cpp
  batch_maker.cpp loss_scale.cpp objective.cpp optimizer.cpp predict.cpp prediction_writer.cpp runtime.cpp
  score_sums.cpp scorekeeper.cpp task_runner.cpp tensor_io.cpp trainer.cpp)
target_link_libraries(shardtrain_training
  PUBLIC shardtrain_group shardtrain_loader shardtrain_merge shardtrain_worker_core
  PRIVATE shardtrain_kernels torch OpenMP::OpenMP_CXX)
target_include_directories(shardtrain_training SYSTEM PRIVATE ${TORCH_INCLUDE_DIRS})
target_precompile_headers(shardtrain_training PRIVATE <ATen/ATen.h> ${SHARDTRAIN_HEADERS})

add_executable(shardtrain-worker cosmoflow_command.cpp main.cpp mpi/leader.cpp train_alone.cpp)
target_link_libraries(shardtrain-worker PRIVATE shardtrain_training)

shardtrain_reuse_headers(shardtrain_worker_core shardtrain-worker)
