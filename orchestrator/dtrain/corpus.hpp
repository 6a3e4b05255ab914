#pragma once

#include <functional>
#include <string>
#include <vector>

#include "lib/base/files.hpp"
#include "orchestrator/dtrain/options.hpp"

namespace shardtrain {

/// Two text files whose lines correspond one to one.
struct AlignedFiles {
  std::string input;
  std::string references;
};

/// Summarises the lines of aligned files, regardless of their line ends and compression.
struct TextSummary {
  int64_t lines = 0;  ///< Each file has this many lines.
  int64_t bytes = 0;  ///< The size covers both files, and counts one byte for each line end.
  uint64_t hash = 0;

  bool operator==(const TextSummary&) const = default;
};

using PairSink = std::function<void(std::string_view input, std::string_view reference)>;

/// Passes each pair of lines to `sink`. Throws an InputError if the files differ in length.
TextSummary read_pairs(const AlignedFiles& files, const PairSink& sink);

/// Returns a hash of a text file's lines.
std::string fingerprint_lines(const fs::path& path);

/// The data of a run.
struct Corpus {
  std::vector<AlignedFiles> files;  ///< These are the ready-made shards, or the one pair to cut into shards.
  bool is_ready_made = false;
  int shards = 0;
  TextSummary text;
};

/// Reads all the data once. Throws an InputError if the data cannot be trained on.
Corpus survey_corpus(const DtrainOptions& options);

}  // namespace shardtrain
