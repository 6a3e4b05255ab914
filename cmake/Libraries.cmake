# shardtrain_headers(TARGET FOLDER...) lets TARGET, and whatever links to it, include the headers of these folders.
# The source tree itself is on no include path, so a file that includes from a library that it does not link fails
# to compile. This enforces the order of the layers.
function(shardtrain_headers target)
  set(root ${PROJECT_BINARY_DIR}/headers/${target})
  foreach(folder IN LISTS ARGN)
    cmake_path(GET folder PARENT_PATH parent)
    file(MAKE_DIRECTORY ${root}/${parent})
    file(CREATE_LINK ${PROJECT_SOURCE_DIR}/${folder} ${root}/${folder} SYMBOLIC)
  endforeach()
  target_include_directories(${target} PUBLIC ${root})
endfunction()

set(SHARDTRAIN_HEADERS
  <chrono> <filesystem> <format> <functional> <iostream> <map> <set> <thread> <nlohmann/json.hpp>)

# Shares shardtrain_base's precompiled SHARDTRAIN_HEADERS, among targets that define no feature macros.
function(shardtrain_reuse_headers)
  list(REMOVE_ITEM ARGN shardtrain_base shardtrain_loader)
  foreach(target IN LISTS ARGN)
    target_precompile_headers(${target} REUSE_FROM shardtrain_base)
  endforeach()
endfunction()

# shardtrain_library(NAME FOLDER USES...) makes the library shardtrain_NAME of all sources in FOLDER.
function(shardtrain_library name folder)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/${folder}/*.cpp)
  add_library(shardtrain_${name} STATIC ${sources})
  shardtrain_headers(shardtrain_${name} ${folder})
  shardtrain_reuse_headers(shardtrain_${name})
  list(TRANSFORM ARGN PREPEND shardtrain_)
  target_link_libraries(shardtrain_${name} PUBLIC ${ARGN})
endfunction()
