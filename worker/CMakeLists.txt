shardtrain_library(serve worker/serve dense_merge loader report)
shardtrain_library(cosmoflow worker/cosmoflow serve)

add_library(shardtrain_kernels STATIC kernels/kernels.cpp kernels/tiling.cpp)
shardtrain_headers(shardtrain_kernels worker/kernels)
target_link_libraries(shardtrain_kernels PUBLIC shardtrain_base)
target_compile_options(shardtrain_kernels PRIVATE -Wno-psabi) # no vector is passed between two files

# The worker loads LibTorch and MPI only when it needs them, each through a module. A module leaves its calls into
# the rest of shardtrain for the worker to resolve.
set(module_directory ${PROJECT_BINARY_DIR}/lib/shardtrain)
function(add_module name)
  add_library(shardtrain_${name} OBJECT ${ARGN})
  target_link_libraries(shardtrain_${name} PRIVATE $<COMPILE_ONLY:shardtrain_serve>)
  target_compile_options(shardtrain_${name} PRIVATE -fno-semantic-interposition)
  set_target_properties(shardtrain_${name} PROPERTIES POSITION_INDEPENDENT_CODE ON VISIBILITY_INLINES_HIDDEN ON)
  add_library(shardtrain-${name} MODULE)
  target_link_libraries(shardtrain-${name} PRIVATE shardtrain_${name} $<LINK_LIBRARY:WHOLE_ARCHIVE,shardtrain_build_name>)
  set_target_properties(shardtrain-${name} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${module_directory})
endfunction()

add_module(mpi mpi/mpi_group.cpp mpi/rank_watchdog.cpp)
shardtrain_headers(shardtrain_mpi worker/mpi)
target_link_libraries(shardtrain_mpi PUBLIC MPI::MPI_CXX)

file(GLOB_RECURSE torch_sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} device/*.cpp models/*.cpp train/*.cpp)
list(APPEND torch_sources kernels/convolutions.cpp kernels/epilogue.cpp kernels/stage.cpp)
add_module(torch ${torch_sources})
shardtrain_headers(shardtrain_torch worker/device worker/kernels worker/models worker/train)
target_link_libraries(shardtrain_torch PUBLIC torch OpenMP::OpenMP_CXX)
target_include_directories(shardtrain_torch SYSTEM PUBLIC ${TORCH_INCLUDE_DIRS})
target_precompile_headers(shardtrain_torch PRIVATE <ATen/ATen.h> ${SHARDTRAIN_HEADERS})
set_target_properties(shardtrain_torch PROPERTIES UNITY_BUILD_BATCH_SIZE 8)
# scripts/offline-kit packs these, for the host to compile.
list(TRANSFORM torch_sources PREPEND worker/)
file(GENERATE OUTPUT ${PROJECT_BINARY_DIR}/torch-sources.txt CONTENT "$<JOIN:${torch_sources},\n>\n")

add_executable(shardtrain-worker main.cpp)
shardtrain_reuse_headers(shardtrain-worker)
set(offered base weights config plan protocol loader dense_merge kernels serve)
list(TRANSFORM offered PREPEND shardtrain_)
target_link_libraries(shardtrain-worker PRIVATE shardtrain_cosmoflow ${offered})
target_link_options(shardtrain-worker PRIVATE LINKER:--dynamic-list=${CMAKE_CURRENT_SOURCE_DIR}/exports.txt)
list(JOIN offered , offered)
set_target_properties(shardtrain-worker PROPERTIES
  LINK_LIBRARY_OVERRIDE WHOLE_ARCHIVE,${offered}
  # The second entry serves a worker that is copied out of the build tree. Installing removes it.
  INSTALL_RPATH "$ORIGIN/../lib/shardtrain;${module_directory}")
if(NOT CMAKE_CXX_FLAGS MATCHES -fsanitize) # scripts/sanitize copies the modules of the ordinary build.
  add_dependencies(shardtrain-worker shardtrain-mpi shardtrain-torch)
endif()
