add_executable(simulator
  checks.cpp cluster.cpp faults.cpp file_server.cpp history.cpp kernel.cpp main.cpp programs.cpp scenarios.cpp
  system_calls.cpp training.cpp)
target_link_libraries(simulator PRIVATE
  shardtrain_averager_command shardtrain_pool shardtrain_serve ${CMAKE_DL_LIBS})
# These define functions of the C library, which the other files call.
set_source_files_properties(file_server.cpp system_calls.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
set_target_properties(simulator PROPERTIES UNITY_BUILD_BATCH_SIZE 9)
shardtrain_reuse_headers(simulator)

add_test(NAME simulator COMMAND simulator)
