# Outside this tree, point the compiler at shardtrain's installed include directory instead.
add_library(cifar_records MODULE data_plugin/cifar_records.cpp)

add_library(residual_mlp MODULE model_plugin/residual_mlp.cpp)
target_link_libraries(residual_mlp PRIVATE torch)
target_include_directories(residual_mlp SYSTEM PRIVATE ${TORCH_INCLUDE_DIRS})

set_target_properties(cifar_records residual_mlp PROPERTIES PREFIX "")
