#include "orchestrator/dtrain/sharding.hpp"

#include <deque>
#include <fstream>

#include "averager/sparse/lines.hpp"
#include "lib/base/error.hpp"
#include "lib/base/interrupt.hpp"
#include "lib/base/text.hpp"

namespace shardtrain {
namespace {

// Changing either constant changes the order that a seed gives.
constexpr int64_t bytes_shuffled_in_memory = 16 << 20;
constexpr int64_t most_piles = 128;

using PairSource = std::function<void(const PairSink&)>;

/// Holds pairs of lines in an unlinked file, which a killed process cannot leave behind.
class Pile {
 public:
  explicit Pile(const fs::path& directory) : directory_(directory) {
    const fs::path path = directory / std::format(".{}{}", unique_token(), PendingFile::temporary_suffix);
    file_.open(path, std::ios::in | std::ios::out | std::ios::trunc | std::ios::binary);
    require_health();
    fs::remove(path);
  }

  void add(std::string_view input, std::string_view reference) {
    file_ << input << '\n' << reference << '\n';
    require_health();
    ++size_.lines;
    size_.bytes += std::ssize(input) + std::ssize(reference) + 2;
  }

  void read(const PairSink& sink) {
    throw_if_interrupted();
    file_.seekg(0);
    std::string input;
    std::string reference;
    for (int64_t line = 0; line < size_.lines; ++line) {
      std::getline(std::getline(file_, input), reference);
      require_health();
      sink(input, reference);
    }
  }

  [[nodiscard]] const TextSummary& size() const { return size_; }

 private:
  void require_health() const {
    if (!file_) throw_file_error("shuffle through a file in", directory_);
  }

  fs::path directory_;
  std::fstream file_;
  TextSummary size_;
};

void shuffle_in_memory(const PairSource& source, const TextSummary& size, Random& random,
                       const PairSink& sink) {
  std::string text;
  std::vector<std::size_t> starts;
  text.reserve(size.bytes);
  starts.reserve(size.lines);
  source([&](std::string_view input, std::string_view reference) {
    starts.push_back(text.size());
    text.append(input).append("\n").append(reference).append("\n");
  });
  random.shuffle(starts);
  for (const std::size_t start : starts) {
    const std::size_t middle = text.find('\n', start) + 1;
    sink({&text[start], middle - 1 - start}, {&text[middle], text.find('\n', middle) - middle});
  }
}

/// Dealing the pairs to piles at random and then shuffling each pile makes every order equally likely.
void shuffle(const PairSource& source, const TextSummary& size, Random& random, const fs::path& scratch,
             const PairSink& sink) {
  const int64_t memory = size.bytes + (size.lines * int64_t{sizeof(std::size_t)});
  if (memory <= bytes_shuffled_in_memory || size.lines == 1)
    return shuffle_in_memory(source, size, random, sink);

  std::deque<Pile> piles;
  while (std::ssize(piles) < std::min(2 * memory / bytes_shuffled_in_memory, most_piles))
    piles.emplace_back(scratch);
  source([&](std::string_view input, std::string_view reference) {
    piles[random.next() % piles.size()].add(input, reference);
  });
  for (; !piles.empty(); piles.pop_front())
    shuffle(std::bind_front(&Pile::read, &piles.front()), piles.front().size(), random, scratch, sink);
}

/// Fills one shard after the other.
class ShardWriter {
 public:
  ShardWriter(const std::vector<AlignedFiles>& shards, int64_t lines)
      : shards_(&shards), lines_each_(lines / std::ssize(shards)) {}

  void write(std::string_view input, std::string_view reference) {
    if (lines_ == begun_ * lines_each_ && begun_ < std::ssize(*shards_)) {
      publish();
      open_ = std::make_unique<OpenShard>((*shards_)[begun_++]);
    }
    open_->input.write(input);
    open_->references.write(reference);
    ++lines_;
  }

  void publish() {
    if (!open_) return;
    open_->input.publish();
    open_->references.publish();
  }

 private:
  struct OpenShard {
    explicit OpenShard(const AlignedFiles& files) : input(files.input), references(files.references) {}
    LineWriter input;
    LineWriter references;
  };

  const std::vector<AlignedFiles>* shards_;
  int64_t lines_each_;
  int64_t lines_ = 0;
  int64_t begun_ = 0;
  std::unique_ptr<OpenShard> open_;
};

}  // namespace

void write_shards(const Corpus& corpus, const std::vector<AlignedFiles>& shards, std::optional<Random> random,
                  const fs::path& scratch) {
  const AlignedFiles& files = corpus.files.front();
  const PairSource source = [&](const PairSink& sink) {
    if (read_pairs(files, sink) != corpus.text)
      throw Error("{} or {} has changed during the run", files.input, files.references);
  };
  ShardWriter writer(shards, corpus.text.lines);
  const PairSink sink = std::bind_front(&ShardWriter::write, &writer);
  random ? shuffle(source, corpus.text, *random, scratch, sink) : source(sink);
  writer.publish();
}

}  // namespace shardtrain
