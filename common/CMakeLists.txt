# All that the averager needs. It starts once a round, and loading protobuf would take longer than a small merge.
add_library(shardtrain_base STATIC
  checksum.cpp element_type.cpp failure.cpp files.cpp host.cpp interrupt.cpp program.cpp safetensors.cpp
  terminal.cpp text.cpp weights.cpp xxh3.cpp)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  target_sources(shardtrain_base PRIVATE xxh3_avx2.cpp)
  set_source_files_properties(xxh3_avx2.cpp PROPERTIES COMPILE_OPTIONS -mavx2 SKIP_PRECOMPILE_HEADERS ON)
endif()
target_include_directories(shardtrain_base SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR})
target_link_libraries(shardtrain_base PUBLIC Boost::program_options nlohmann_json::nlohmann_json Threads::Threads)
target_precompile_headers(shardtrain_base PRIVATE ${SHARDTRAIN_HEADERS})

add_library(shardtrain_events STATIC history/event.proto history/event_records.cpp)
protobuf_generate(TARGET shardtrain_events APPEND_PATH)
target_include_directories(shardtrain_events SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(shardtrain_events PRIVATE Boost::headers protobuf::libprotobuf-lite)

add_library(shardtrain_common STATIC
  config/combinations.cpp config/config.cpp config/config_file.cpp config/cosmoflow_yaml.cpp
  config/data_schema.cpp config/json_schema.cpp config/launch_schema.cpp config/node.cpp config/rules.cpp
  config/schema.cpp
  history/chronicle.cpp history/curve.cpp history/event_file.cpp history/history.cpp history/measure.cpp
  history/time_keeper.cpp history/timeline.cpp
  pool/doorbell.cpp pool/noticeboard.cpp
  report/axis.cpp report/charts.cpp report/html.cpp report/page.cpp report/settings.cpp report/verdict.cpp
  run/advice.cpp run/changes.cpp run/claim.cpp run/commit.cpp run/descriptions.cpp run/narrator.cpp
  run/outputs.cpp run/play_round.cpp run/round.cpp run/run.cpp run/run_options.cpp run/work_dir.cpp
  augmentation.cpp cosmoflow.cpp data_fingerprint.cpp data_index.cpp metrics.cpp model_fit.cpp network.cpp
  plugin_library.cpp preprocessing.cpp setup.cpp shard_plan.cpp tally.cpp task.cpp)
target_link_libraries(shardtrain_common
  PUBLIC shardtrain_base yaml-cpp::yaml-cpp PRIVATE shardtrain_events ${CMAKE_DL_LIBS})
shardtrain_reuse_headers(shardtrain_common)

add_library(shardtrain_process STATIC process.cpp)
target_link_libraries(shardtrain_process PUBLIC shardtrain_common PRIVATE Boost::process)
# Many clusters run kernels from before pidfd_open.
target_compile_definitions(shardtrain_process PRIVATE BOOST_PROCESS_V2_DISABLE_PIDFD_OPEN)

# An orchestrator knows the workers of its own build by this hash.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS
  ../averager/*.?pp ../common/*.?pp ../loader/*.?pp ../orchestrator/*.?pp ../worker/*.?pp)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${sources})
set(build ${Torch_VERSION})
foreach(source IN LISTS sources)
  file(SHA1 ${source} hash)
  string(SHA1 build ${build}${hash})
endforeach()
string(SUBSTRING ${build} 0 10 build)
set(libraries "LibTorch ${Torch_VERSION}, HDF5 ${HDF5_VERSION}, MPI ${MPI_CXX_VERSION}")
set_property(SOURCE host.cpp PROPERTY COMPILE_DEFINITIONS
  SHARDTRAIN_BUILD="${build}" SHARDTRAIN_LIBRARIES="${libraries}")
