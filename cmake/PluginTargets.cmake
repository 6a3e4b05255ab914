# What a plugin links to: shardtrain::data_plugin, and with LibTorch shardtrain::model_plugin.
if(NOT TARGET shardtrain::data_plugin)
  add_library(shardtrain::data_plugin INTERFACE IMPORTED)
  target_include_directories(shardtrain::data_plugin INTERFACE ${shardtrain_INCLUDE_DIR})
  target_compile_features(shardtrain::data_plugin INTERFACE cxx_std_20)
endif()

if(TARGET torch AND NOT TARGET shardtrain::model_plugin)
  add_library(shardtrain::model_plugin INTERFACE IMPORTED)
  target_include_directories(shardtrain::model_plugin INTERFACE ${TORCH_INCLUDE_DIRS})
  target_link_libraries(shardtrain::model_plugin INTERFACE shardtrain::data_plugin torch)
endif()
