find_package(Threads REQUIRED)
find_package(Boost 1.88 CONFIG REQUIRED COMPONENTS process program_options)
find_package(nlohmann_json 3.12 REQUIRED)
find_package(yaml-cpp 0.8 REQUIRED)
find_package(HighFive 3 REQUIRED)
find_package(Torch 2.10 REQUIRED)
find_package(OpenMP REQUIRED COMPONENTS CXX) # at::parallel_for runs serially without it
find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED)
