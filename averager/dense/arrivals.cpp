#include "averager/dense/arrivals.hpp"

#include <algorithm>
#include <charconv>
#include <thread>

#include "lib/base/clock.hpp"
#include "lib/base/error.hpp"
#include "lib/base/text.hpp"

namespace shardtrain {
namespace {

void add_arrival(std::string_view line, MergeRequest& request, const fs::path& list) {
  int64_t samples = -1;
  const auto digits = std::from_chars(line.begin(), line.end(), samples).ptr - line.begin();
  if (samples < 0 || !line.substr(digits).starts_with(' '))
    throw InputError("{}: expected lines of SAMPLES FILE, found {}", list.string(), quote(line));
  request.samples.push_back(samples);
  request.inputs.emplace_back(line.substr(digits + 1));
}

}  // namespace

EarlySums follow_arrivals(const fs::path& list, MergeRequest& request,
                          const std::function<void()>& on_progress) {
  const InputFile file(list);
  EarlySums early;
  std::string unread;
  Stopwatch waited;
  for (int64_t offset = 0;;
       std::this_thread::sleep_for(Seconds(std::clamp(waited.seconds() / 64, 1e-3, 0.05)))) {
    file.for_each_piece(
        [&](std::span<const std::byte> piece) {
          unread.append(reinterpret_cast<const char*>(piece.data()), piece.size());
          offset += std::ssize(piece);
        },
        offset);
    for (std::size_t end = 0; (end = unread.find('\n')) != std::string::npos; unread.erase(0, end + 1)) {
      if (end == 0) return early;
      add_arrival(std::string_view(unread).substr(0, end), request, list);
    }
    if (early.folded_inputs == request.inputs.size()) continue;
    early.open_inputs(request, /*base=*/{});
    early.fold(request, [&] {
      on_progress();
      return true;
    });
    waited.restart();
  }
}

}  // namespace shardtrain
