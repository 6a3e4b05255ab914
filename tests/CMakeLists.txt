find_package(doctest REQUIRED)
find_package(rapidcheck REQUIRED)

add_executable(unit-tests
  support/main.cpp
  averager/rules_test.cpp
  common/claim_test.cpp common/config_test.cpp common/network_test.cpp common/noticeboard_test.cpp
  common/safetensors_test.cpp common/shard_plan_test.cpp common/text_test.cpp
  loader/feed_test.cpp loader/prefetcher_test.cpp loader/read_plan_test.cpp loader/sample_order_test.cpp
  orchestrator/process_test.cpp orchestrator/scheduler_test.cpp orchestrator/task_queue_test.cpp
  worker/learning_rate_test.cpp worker/time_budget_test.cpp)
target_link_libraries(unit-tests PRIVATE
  shardtrain_loader shardtrain_merge shardtrain_orchestration shardtrain_worker_core
  doctest::doctest rapidcheck HighFive::HighFive)
target_compile_definitions(unit-tests PRIVATE SHARDTRAIN_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
target_compile_options(unit-tests PRIVATE -O0) # halves the time to compile; the code under test stays optimised
target_precompile_headers(unit-tests PRIVATE ${SHARDTRAIN_HEADERS} <rapidcheck.h>)

add_test(NAME unit-tests COMMAND unit-tests)
