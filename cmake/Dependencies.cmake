set(THREADS_PREFER_PTHREAD_FLAG ON) # else a later package sets it, and the next configuration rebuilds everything
find_package(Threads REQUIRED)
find_package(Boost 1.88 CONFIG REQUIRED COMPONENTS process program_options)
find_package(nlohmann_json 3.12 REQUIRED)
find_package(yaml-cpp 0.8 REQUIRED)
find_package(HDF5 1.12 REQUIRED COMPONENTS C)
find_package(ZLIB REQUIRED)
find_package(Torch 2.10 REQUIRED)
set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI 3.1 REQUIRED COMPONENTS CXX)
find_package(OpenMP REQUIRED COMPONENTS CXX) # at::parallel_for runs serially without it
find_path(SPDLOG_INCLUDE_DIR spdlog/spdlog.h REQUIRED) # used as headers alone, so that no program loads it
find_path(EIGEN_INCLUDE_DIR Eigen/Core PATH_SUFFIXES eigen3 REQUIRED)
find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED)
find_path(DEFLATE_INCLUDE_DIR libdeflate.h REQUIRED)
find_library(DEFLATE_LIBRARY deflate REQUIRED)
find_path(LZF_INCLUDE_DIR lzf.h PATH_SUFFIXES liblzf REQUIRED)
find_library(LZF_LIBRARY lzf REQUIRED)
