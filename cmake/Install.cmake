include(CMakePackageConfigHelpers)

set(shared share/shardtrain)
install(TARGETS orchestrate shardtrain-worker shardtrain-averager)
install(TARGETS shardtrain-mpi shardtrain-torch DESTINATION lib/shardtrain)
install(CODE "file(RPATH_CHANGE FILE \"\$ENV{DESTDIR}\${CMAKE_INSTALL_PREFIX}/bin/shardtrain-worker\"
  OLD_RPATH [[$ORIGIN/../lib/shardtrain:${PROJECT_BINARY_DIR}/lib/shardtrain]] NEW_RPATH [[$ORIGIN/../lib/shardtrain]])")
install(PROGRAMS scripts/shardtrain-demo TYPE BIN)
install(FILES LICENSE README.md scripts/idx_to_hdf5.py scripts/synthetic_cosmology.py DESTINATION ${shared})
install(DIRECTORY configs docs examples include python DESTINATION ${shared} PATTERN __pycache__ EXCLUDE)
# The Python package looks for the worker in its own bin/, so the prefix need not be on PATH.
file(CREATE_LINK ../../../../../bin/shardtrain-worker ${PROJECT_BINARY_DIR}/worker-link SYMBOLIC)
install(FILES ${PROJECT_BINARY_DIR}/worker-link DESTINATION ${shared}/python/shardtrain/bin RENAME shardtrain-worker)
foreach(program orchestrate shardtrain-worker shardtrain-averager)
  install(FILES scripts/completion.bash DESTINATION share/bash-completion/completions RENAME ${program})
endforeach()

# What plugin authors get from find_package(shardtrain).
set(package lib/cmake/shardtrain)
install(DIRECTORY include/shardtrain TYPE INCLUDE)
configure_package_config_file(cmake/shardtrainConfig.cmake.in shardtrainConfig.cmake INSTALL_DESTINATION ${package})
write_basic_package_version_file(shardtrainConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES
  ${PROJECT_BINARY_DIR}/shardtrainConfig.cmake ${PROJECT_BINARY_DIR}/shardtrainConfigVersion.cmake
  cmake/PluginTargets.cmake
  DESTINATION ${package})
