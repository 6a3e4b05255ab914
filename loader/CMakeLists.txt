add_library(shardtrain_loader STATIC
  hdf5/array.cpp hdf5/contents.cpp hdf5/contiguous_rows.cpp hdf5/fields.cpp hdf5/file.cpp hdf5/gzip_chunks.cpp
  hdf5/gzip_pipeline.cpp hdf5/library.cpp hdf5/links.cpp hdf5/number_format.cpp hdf5/output.cpp hdf5/packing.cpp
  hdf5/samples.cpp
  column.cpp data_file.cpp decoders.cpp feed.cpp indexer.cpp plugin_file.cpp prediction_survey.cpp
  prefetcher.cpp probe.cpp read_plan.cpp sample_buffer.cpp sample_order.cpp sample_reader.cpp statistics.cpp
  survey.cpp value_check.cpp)
target_include_directories(shardtrain_loader SYSTEM PRIVATE ${DEFLATE_INCLUDE_DIR} ${LZF_INCLUDE_DIR})
target_link_libraries(shardtrain_loader PUBLIC shardtrain_common HDF5::HDF5 PRIVATE ${DEFLATE_LIBRARY} ${LZF_LIBRARY})
target_precompile_headers(shardtrain_loader PRIVATE ${SHARDTRAIN_HEADERS})
