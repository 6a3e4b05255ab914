#pragma once

#include <functional>
#include <string>
#include <vector>

#include "lib/base/files.hpp"
#include "orchestrator/dtrain/options.hpp"

namespace shardtrain {

/// Two text files whose lines belong together.
struct AlignedFiles {
  std::string input;
  std::string references;
};

/// Of the lines of aligned files, whatever their line ends and compression.
struct TextSummary {
  int64_t lines = 0;  ///< Of each file.
  int64_t bytes = 0;  ///< Of both, with one for each line end.
  uint64_t hash = 0;

  bool operator==(const TextSummary&) const = default;
};

using PairSink = std::function<void(std::string_view input, std::string_view reference)>;

/// Passes each pair of lines to `sink`. Files of different lengths are an InputError.
TextSummary read_pairs(const AlignedFiles& files, const PairSink& sink);

/// Changes with a text file's lines.
std::string fingerprint_lines(const fs::path& path);

/// The data of a run.
struct Corpus {
  std::vector<AlignedFiles> files;  ///< The ready-made shards, or else the one pair that is cut into shards.
  bool is_ready_made = false;
  int shards = 0;
  TextSummary text;
};

/// Reads all the data once. What cannot be trained on is an InputError.
Corpus survey_corpus(const DtrainOptions& options);

}  // namespace shardtrain
