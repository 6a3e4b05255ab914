# The programs of one build know each other by a hash of their sources. This file declares the library that holds
# the hash, and is also the script that writes its source, so that an edit does not reconfigure CMake.
if(CMAKE_SCRIPT_MODE_FILE)
  foreach(source IN LISTS sources)
    file(SHA1 ${source} hash)
    string(SHA1 salt ${salt}${hash})
  endforeach()
  string(SUBSTRING ${salt} 0 10 hash)
  file(WRITE ${output} "extern \"C\" const char* shardtrain_build_name() { return \"${version}+${hash}\"; }\n")
  return()
endif()

file(GLOB_RECURSE sources CONFIGURE_DEPENDS averager/*.?pp lib/*.?pp orchestrator/*.?pp worker/*.?pp)
set(output ${PROJECT_BINARY_DIR}/build_name.cpp)
add_custom_command(OUTPUT ${output} DEPENDS ${sources} VERBATIM COMMENT "Hashing the sources"
  COMMAND ${CMAKE_COMMAND} "-Dsources=${sources}" -Dsalt=${Torch_VERSION} -Dversion=${PROJECT_VERSION}
    -Doutput=${output} -P ${CMAKE_CURRENT_LIST_FILE})
add_library(shardtrain_build_name STATIC ${output})
set_target_properties(shardtrain_build_name PROPERTIES POSITION_INDEPENDENT_CODE ON UNITY_BUILD OFF)
