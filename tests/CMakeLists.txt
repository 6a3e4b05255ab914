find_package(doctest REQUIRED)
find_package(rapidcheck REQUIRED)
find_package(HighFive 3 REQUIRED)

add_library(shardtrain_fuzz_targets STATIC fuzz/fuzzer.cpp fuzz/targets.cpp)
target_link_libraries(shardtrain_fuzz_targets PUBLIC shardtrain_loader shardtrain_orchestration)
target_compile_definitions(shardtrain_fuzz_targets PRIVATE SHARDTRAIN_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
if(CMAKE_CXX_FLAGS MATCHES "fuzzer-no-link")
  add_executable(fuzzer fuzz/fuzzer.cpp)
  target_link_libraries(fuzzer PRIVATE shardtrain_fuzz_targets)
  target_link_options(fuzzer PRIVATE -fsanitize=fuzzer)
endif()

add_executable(unit-tests
  support/main.cpp
  averager/merge_parts_test.cpp averager/relay_test.cpp averager/rules_test.cpp
  common/claim_test.cpp common/config_test.cpp common/history_test.cpp common/network_test.cpp
  common/noticeboard_test.cpp common/run_test.cpp common/safetensors_test.cpp common/shard_plan_test.cpp
  common/text_test.cpp
  fuzz/mutation_test.cpp
  loader/decoders_test.cpp loader/feed_test.cpp loader/prefetcher_test.cpp loader/read_plan_test.cpp
  loader/sample_order_test.cpp
  common/process_test.cpp orchestrator/scheduler_test.cpp orchestrator/split_merge_test.cpp
  orchestrator/task_queue_test.cpp
  worker/gpu_list_test.cpp worker/learning_rate_test.cpp worker/time_budget_test.cpp)
set_source_files_properties(support/main.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_link_libraries(unit-tests PRIVATE
  shardtrain_fuzz_targets shardtrain_merge shardtrain_worker_core
  doctest::doctest rapidcheck HighFive::HighFive)
target_compile_definitions(unit-tests PRIVATE SHARDTRAIN_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
target_compile_options(unit-tests PRIVATE -O0) # halves the time to compile; the code under test stays optimised
target_precompile_headers(unit-tests PRIVATE ${SHARDTRAIN_HEADERS} <rapidcheck.h>)

# Apart from the others, which run under sanitizers and so without LibTorch.
add_executable(device-tests device/device_test.cpp device/recurrent_test.cpp device/simulated_device.cpp)
target_link_libraries(device-tests PRIVATE
  shardtrain_training shardtrain_group shardtrain_kernels shardtrain_merge shardtrain_worker_core
  doctest::doctest HighFive::HighFive)
target_compile_options(device-tests PRIVATE -O0)

add_subdirectory(simulation)

add_executable(large-run history/large_run.cpp)
target_link_libraries(large-run PRIVATE shardtrain_common)
shardtrain_reuse_headers(large-run)

add_test(NAME unit-tests COMMAND unit-tests)
add_test(NAME device-tests COMMAND device-tests)
