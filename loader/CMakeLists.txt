add_library(shardtrain_loader STATIC
  feed.cpp hdf5_file.cpp prefetcher.cpp probe.cpp read_plan.cpp sample_buffer.cpp sample_order.cpp
  sample_reader.cpp survey.cpp value_check.cpp)
target_link_libraries(shardtrain_loader PUBLIC shardtrain_common PRIVATE HighFive::HighFive)
target_precompile_headers(shardtrain_loader PRIVATE ${SHARDTRAIN_HEADERS})
