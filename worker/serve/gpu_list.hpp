#pragma once

namespace shardtrain {

/// CUDA shows a process only one MIG instance. So if CUDA_VISIBLE_DEVICES lists only MIG instances, this
/// hides all but the one for `slot`, and returns how many there were. Otherwise it returns 0, and CUDA
/// numbers the entries itself. Call this before CUDA starts.
int keep_own_mig_instance(int slot);

}  // namespace shardtrain
