#pragma once

#include <string>
#include <vector>

#include "lib/base/files.hpp"
#include "lib/loader/hdf5/library.hpp"

// Opens files, and finds datasets in them through groups and links.
namespace shardtrain {

/// Read-only and without locks, which many cluster file systems lack.
Hdf5Id open_hdf5(const std::string& path);

/// HDF5's own descriptor of a file that open_hdf5() or a link has opened; negative if it has none.
int descriptor_of(hid_t file);

/// The file that an external link or a virtual dataset in `parent` calls `name`. HDF5 would also look in the
/// current directory, and so read other data from elsewhere; that is an InputError, as is a missing file.
fs::path find_linked_file(const fs::path& parent, const fs::path& name);

/// Throws an InputError that suggests a name if there is no such dataset. `path` is for messages.
Hdf5Id open_dataset(hid_t file, const std::string& path, const std::string& name);

/// At most 10,000. Links to groups are not followed.
std::vector<std::string> dataset_names(hid_t file);
/// A * does not reach into groups. Links to them are followed.
std::vector<std::string> dataset_names_matching(hid_t file, const std::string& pattern);

}  // namespace shardtrain
