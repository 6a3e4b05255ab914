# All that the averager needs. It starts once a round, so it should load few libraries.
add_library(shardtrain_base STATIC
  checksum.cpp element_type.cpp failure.cpp files.cpp host.cpp interrupt.cpp program.cpp safetensors.cpp
  terminal.cpp text.cpp weights.cpp xxh3.cpp)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  target_sources(shardtrain_base PRIVATE xxh3_avx2.cpp)
  set_source_files_properties(xxh3_avx2.cpp PROPERTIES COMPILE_OPTIONS -mavx2 SKIP_PRECOMPILE_HEADERS ON)
endif()
target_include_directories(shardtrain_base SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR})
target_link_libraries(shardtrain_base
  PUBLIC Boost::program_options nlohmann_json::nlohmann_json Threads::Threads PRIVATE shardtrain_build_name)
target_precompile_headers(shardtrain_base PRIVATE ${SHARDTRAIN_HEADERS})

add_library(shardtrain_common STATIC
  config/combinations.cpp config/config.cpp config/config_file.cpp config/cosmoflow_yaml.cpp
  config/data_schema.cpp config/json_schema.cpp config/launch_schema.cpp config/node.cpp config/rules.cpp
  config/schema.cpp
  history/chronicle.cpp history/curve.cpp history/event_file.cpp history/event_records.cpp history/history.cpp
  history/measure.cpp history/time_keeper.cpp history/timeline.cpp
  pool/doorbell.cpp pool/noticeboard.cpp
  report/axis.cpp report/charts.cpp report/html.cpp report/page.cpp report/settings.cpp report/verdict.cpp
  run/advice.cpp run/changes.cpp run/claim.cpp run/commit.cpp run/descriptions.cpp run/narrator.cpp
  run/outputs.cpp run/play_round.cpp run/round.cpp run/run.cpp run/run_options.cpp run/work_dir.cpp
  augmentation.cpp cosmoflow.cpp data_fingerprint.cpp data_index.cpp metrics.cpp model_fit.cpp network.cpp
  plugin_library.cpp preprocessing.cpp setup.cpp shard_plan.cpp tally.cpp task.cpp)
target_link_libraries(shardtrain_common
  PUBLIC shardtrain_base yaml-cpp::yaml-cpp PRIVATE ${CMAKE_DL_LIBS})
shardtrain_reuse_headers(shardtrain_common)

add_library(shardtrain_process STATIC child_process.cpp process.cpp)
set_target_properties(shardtrain_process PROPERTIES UNITY_BUILD OFF) # the simulator replaces child_process.cpp
target_link_libraries(shardtrain_process PUBLIC shardtrain_common PRIVATE Boost::process)
# Many clusters run kernels from before pidfd_open.
target_compile_definitions(shardtrain_process PRIVATE BOOST_PROCESS_V2_DISABLE_PIDFD_OPEN)

set_property(SOURCE host.cpp PROPERTY COMPILE_DEFINITIONS
  SHARDTRAIN_LIBRARIES="HDF5 ${HDF5_VERSION}, MPI ${MPI_CXX_VERSION}")
