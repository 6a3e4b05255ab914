add_executable(stand-in-worker stand_in_worker.cpp)
target_link_libraries(stand-in-worker PRIVATE shardtrain_serve)
shardtrain_reuse_headers(stand-in-worker)

add_executable(read-epochs read_epochs.cpp)
target_link_libraries(read-epochs PRIVATE shardtrain_loader shardtrain_run)

add_library(metered_storage MODULE metered_storage.cpp)
target_link_libraries(metered_storage PRIVATE ${CMAKE_DL_LIBS})
set_target_properties(metered_storage PROPERTIES PREFIX "")
