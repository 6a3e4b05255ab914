#pragma once

#include "common/safetensors.hpp"
#include "common/setup.hpp"

// What a model expects of its data, for those who use it after the run.
namespace shardtrain {

/// The contents of preprocessing.json.
Json describe_preprocessing(const Setup& setup);

/// What a config alone does not tell about an input or a target.
struct ColumnFacts {
  Statistics statistics;
  // What globs stood for, in order; empty where there were none.
  std::vector<std::string> datasets;
  std::vector<std::string> fields;
};
SHARDTRAIN_RECORD(ColumnFacts, statistics, datasets, fields)

/// Metadata with which those facts travel in weights files; none if there is nothing to tell.
Metadata column_facts_as_metadata(const Setup& setup);
/// For each column; empty if the file has none.
std::vector<ColumnFacts> column_facts_in(const TensorFile& weights);

}  // namespace shardtrain
