file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(simulator ${sources})
target_link_libraries(simulator PRIVATE shardtrain_averager_command shardtrain_pool shardtrain_serve ${CMAKE_DL_LIBS})
# These define functions of the C library, which the other files call.
set_source_files_properties(file_server.cpp system_calls.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_compile_options(simulator PRIVATE -O1) # compiles faster; the code under test stays fully optimised
target_precompile_headers(simulator PRIVATE ${SHARDTRAIN_HEADERS})
