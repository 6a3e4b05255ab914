# What needs no LibTorch, and so is quick to compile and to test.
add_library(shardtrain_worker_core STATIC
  command/command_learner.cpp command/conversation.cpp command/draft.cpp
  device/gpu_list.cpp learning_rate.cpp partial_result.cpp pool_member.cpp time_budget.cpp)
target_link_libraries(shardtrain_worker_core PUBLIC shardtrain_loader shardtrain_process)

add_library(shardtrain_group STATIC mpi/group.cpp mpi/roll_call.cpp)
target_link_libraries(shardtrain_group PUBLIC shardtrain_common PRIVATE MPI::MPI_CXX)

add_library(shardtrain_kernels STATIC cpu/kernels.cpp cpu/tiling.cpp)
target_compile_options(shardtrain_kernels PRIVATE -Wno-psabi) # vectors cross no function's border

# The code that needs LibTorch. It leaves its calls into the rest of shardtrain for the worker to resolve.
set(torch_sources
  cpu/convolutions.cpp cpu/epilogue.cpp device/arithmetic.cpp device/device_scope.cpp device/recurrent.cpp
  device/uploader.cpp
  models/layer_list.cpp models/model.cpp models/operations.cpp models/plugin_model.cpp models/script_autocast.cpp
  models/script_model.cpp models/stage.cpp
  mpi/bucket.cpp mpi/gradient_buckets.cpp mpi/joint_exchange.cpp mpi/rank_merge.cpp
  batch_maker.cpp loss_scale.cpp objective.cpp optimizer.cpp predict.cpp runtime.cpp
  score_sums.cpp scorekeeper.cpp tensor_io.cpp torch_entry.cpp trainer.cpp prediction_writer.cpp)
add_library(shardtrain_training OBJECT ${torch_sources})
target_link_libraries(shardtrain_training
  PUBLIC torch OpenMP::OpenMP_CXX PRIVATE Boost::headers HDF5::HDF5 nlohmann_json::nlohmann_json)
target_include_directories(shardtrain_training SYSTEM PUBLIC ${TORCH_INCLUDE_DIRS})
target_compile_options(shardtrain_training PRIVATE -fno-semantic-interposition)
target_precompile_headers(shardtrain_training PRIVATE <ATen/ATen.h> ${SHARDTRAIN_HEADERS})
set_target_properties(shardtrain_training PROPERTIES POSITION_INDEPENDENT_CODE ON VISIBILITY_INLINES_HIDDEN ON)
# scripts/offline-kit packs these, for the host to compile.
list(TRANSFORM torch_sources PREPEND worker/)
file(GENERATE OUTPUT ${PROJECT_BINARY_DIR}/torch-sources.txt CONTENT "$<JOIN:${torch_sources},\n>\n")

set(backend_directory ${PROJECT_BINARY_DIR}/lib/shardtrain)
add_library(shardtrain-torch MODULE)
target_link_libraries(shardtrain-torch PRIVATE shardtrain_training $<LINK_LIBRARY:WHOLE_ARCHIVE,shardtrain_build_name>)
set_target_properties(shardtrain-torch PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${backend_directory})

add_executable(shardtrain-worker
  cosmoflow_command.cpp main.cpp mpi/leader.cpp task_runner.cpp torch_backend.cpp train_alone.cpp)
set(offered shardtrain_base shardtrain_common shardtrain_group shardtrain_kernels shardtrain_loader shardtrain_merge
  shardtrain_worker_core)
target_link_libraries(shardtrain-worker PRIVATE ${offered} ${CMAKE_DL_LIBS})
target_link_options(shardtrain-worker PRIVATE LINKER:--dynamic-list=${CMAKE_CURRENT_SOURCE_DIR}/exports.txt)
list(JOIN offered , offered)
set_target_properties(shardtrain-worker PROPERTIES
  LINK_LIBRARY_OVERRIDE WHOLE_ARCHIVE,${offered}
  # The second entry serves a worker that is copied out of the build tree. Installing removes it.
  INSTALL_RPATH "$ORIGIN/../lib/shardtrain;${backend_directory}")
add_dependencies(shardtrain-worker shardtrain-torch)

shardtrain_reuse_headers(shardtrain_worker_core shardtrain-worker)
