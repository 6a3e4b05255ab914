#include "orchestrator/dtrain/corpus.hpp"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <boost/algorithm/string/trim.hpp>

#include "averager/sparse/lines.hpp"
#include "lib/base/error.hpp"
#include "lib/base/retry.hpp"
#include "lib/base/text.hpp"

namespace shardtrain {
namespace {

uint64_t extend(uint64_t hash, std::string_view line) {
  return XXH3_64bits_withSeed(line.data(), line.size(), hash);
}

/// Data is read again for sharding, or by the workers, and a pipe would be empty by then.
void require_file(const std::string& path, const std::string& origin) {
  std::error_code error;
  const fs::file_status status = status_of(path, &error);
  if (error) throw InputError("{}: cannot open {}: {}", origin, quote(path), error.message());
  if (!fs::is_regular_file(status)) {
    throw InputError("{}: expected a file, but {} is {}", origin, quote(path),
                     fs::is_directory(status) ? "a directory" : "a pipe or a device");
  }
}

std::vector<std::string> read_shard_list(const std::string& list) {
  std::vector<std::string> paths;
  LineReader lines(list);
  while (const std::optional<std::string_view> line = lines.next()) {
    const std::string path = with_home(boost::trim_copy(std::string(*line)));
    if (path.empty()) continue;
    require_file(path, std::format("with -s 0, {} names a shard", lines.place()));
    paths.push_back(path);
  }
  if (paths.empty()) throw InputError("with -s 0, {} should list shard files, but it lists none", list);
  return paths;
}

Corpus survey_ready_made(const AlignedFiles& lists) {
  const std::vector<std::string> inputs = read_shard_list(lists.input);
  const std::vector<std::string> references = read_shard_list(lists.references);
  if (inputs.size() != references.size()) {
    throw InputError("{} lists {}, but {} lists {}", lists.input, counted(std::ssize(inputs), "shard"),
                     lists.references, references.size());
  }
  Corpus corpus{.is_ready_made = true, .shards = static_cast<int>(inputs.size())};
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const TextSummary shard = read_pairs(corpus.files.emplace_back(inputs[i], references[i]), nullptr);
    corpus.text.lines += shard.lines;
    corpus.text.bytes += shard.bytes;
    corpus.text.hash = extend(corpus.text.hash, std::to_string(shard.hash));
  }
  return corpus;
}

}  // namespace

TextSummary read_pairs(const AlignedFiles& files, const PairSink& sink) {
  LineReader inputs(files.input);
  LineReader references(files.references);
  TextSummary text;
  std::optional<std::string_view> input = inputs.next();
  std::optional<std::string_view> reference = references.next();
  for (; input && reference; input = inputs.next(), reference = references.next()) {
    ++text.lines;
    text.bytes += std::ssize(*input) + std::ssize(*reference) + 2;
    text.hash = extend(extend(text.hash, *input), *reference);
    if (sink) sink(*input, *reference);
  }
  if (!input && !reference) return text;

  int64_t longer = text.lines + 1;
  while ((input ? inputs : references).next()) ++longer;
  throw InputError("{} has {}, but {} has {}; expected one reference for each line of input", files.input,
                   counted(input ? longer : text.lines, "line"), files.references,
                   with_commas(input ? text.lines : longer));
}

std::string fingerprint_lines(const fs::path& path) {
  return retry_transient_io([&] {
    uint64_t hash = 0;
    LineReader lines(path);
    while (const std::optional<std::string_view> line = lines.next()) hash = extend(hash, *line);
    return std::format("{:016x}", hash);
  });
}

Corpus survey_corpus(const DtrainOptions& options) {
  require_file(options.config, "-c");
  require_file(options.input, "-i");
  require_file(options.references, "-r");
  const AlignedFiles given{options.input, options.references};
  if (options.shards == 0) return survey_ready_made(given);

  bool has_carriage_return = false;
  const TextSummary text = read_pairs(given, [&](std::string_view input, std::string_view /*reference*/) {
    has_carriage_return = has_carriage_return || input.find('\r') != std::string_view::npos;
  });
  if (text.lines == 1 && has_carriage_return)
    throw InputError("{} ends its lines with CR alone; expected LF or CRLF", options.input);
  if (text.lines < options.shards) {
    throw InputError("{} has {}, too few for {}", options.input, counted(text.lines, "line"),
                     counted(options.shards, "shard"));
  }
  return {.files = {given}, .shards = options.shards, .text = text};
}

}  // namespace shardtrain
