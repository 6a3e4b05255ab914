#pragma once

#include "lib/loader/data_file.hpp"

// An input or a target within one file.
namespace shardtrain {

/// The datasets and fields that the column's globs stand for. Type and shape are left unset.
StoredColumn resolve_names(const DataFile& file, const ColumnConfig& config);

std::unique_ptr<Samples> open_column(const DataFile& file, const ColumnConfig& config,
                                     const StoredColumn& names);

/// Throws an InputError unless both have as many samples.
void require_same_rows(const Samples& samples, const Samples& lead, const std::string& lead_name);

}  // namespace shardtrain
