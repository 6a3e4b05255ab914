#include "worker/serve/part_merger.hpp"

#include <algorithm>

#include "averager/dense/merge_parts.hpp"
#include "lib/base/log.hpp"

namespace shardtrain {

void PartMerger::note(const Task& task) {
  if (task.merge) return;
  const std::pair wanted{task.round, task.early_part};
  if (std::exchange(followed_, wanted) == wanted) return;
  stop();
  early_ = {};
  folded_ = {};
  if (!task.early_part) return;
  const fs::path file = work_ / WorkDir::task({.kind = TaskKind::merge, .round = task.round});
  ticker_.emplace(Seconds(1), [this, file, number = *task.early_part] {
    try {
      if (!has_failed_ && has_appeared(file)) fold(read_task(file).merge.value(), number);
    } catch (const std::exception& error) {
      log_info(std::format("the part will be merged from its start: {}", error.what()));
      has_failed_ = true;
      early_ = {};  // Its file may have filled a disk that the training needs.
      folded_ = {};
    }
  });
}

void PartMerger::fold(const MergePart& so_far, int number) {
  if (!so_far.request.extends(folded_) || number >= so_far.count) return;
  const std::span fresh = std::span(so_far.request.inputs).subspan(folded_.inputs.size());
  const auto visible =
      std::ranges::find_if_not(fresh, [&](const std::string& input) { return has_appeared(work_ / input); });
  if (visible == fresh.begin()) return;
  folded_ = so_far.request.with_first_inputs(folded_.inputs.size() + (visible - fresh.begin()));
  early_.open_inputs(folded_, work_.root());
  early_.fold(folded_, [&] { return !is_stopping_; }, number, so_far.count);
}

void PartMerger::stop() {
  is_stopping_ = true;
  ticker_.reset();
  is_stopping_ = has_failed_ = false;
}

void PartMerger::merge(const MergePart& part, const fs::path& output,
                       const std::function<void()>& after_slice) {
  stop();
  followed_ = {};
  EarlySums early = std::exchange(early_, {});
  if (const MergeRequest folded = std::exchange(folded_, {});
      !folded.inputs.empty() && part.request.extends(folded)) {
    log_info(std::format("{} of {} results have been summed early", early.folded_inputs,
                         part.request.inputs.size()));
  } else {
    early = {};
  }
  merge_part(part, work_.root(), output, after_slice, std::move(early));
}

}  // namespace shardtrain
