#pragma once

#include "lib/plan/setup.hpp"
#include "lib/weights/safetensors.hpp"

// What a model expects of its data, for those who use it after the run.
namespace shardtrain {

/// The contents of preprocessing.json.
Json describe_preprocessing(const Setup& setup);

/// What a run has done to the values of an input or a target.
struct ColumnFacts {
  Statistics statistics;
  std::string transform = "none";
  double scale = 1;
  double offset = 0;
  // What globs stood for, in order; empty where there were none.
  std::vector<std::string> datasets;
  std::vector<std::string> fields;
};
SHARDTRAIN_RECORD(ColumnFacts, statistics, transform, scale, offset, datasets, fields)

/// Metadata with which those facts travel in weights files.
Metadata column_facts_as_metadata(const Setup& setup);
/// For each column; empty if the file has none.
std::vector<ColumnFacts> column_facts_in(const TensorFile& weights);

}  // namespace shardtrain
