#pragma once

#include "averager/dense/merge_plan.hpp"

namespace shardtrain {

/// Carries out a request whose paths start from `base`. It reads each file once, and holds two slices at a
/// time however large and many the files are. Nothing is published if they disagree or are damaged.
/// `on_progress` is called all along, from one thread at a time.
MergeSummary merge_files(
    const MergeRequest& request, const fs::path& base = {}, const std::function<void()>& on_progress = [] {});

}  // namespace shardtrain
