#pragma once

namespace shardtrain {

/// CUDA numbers the entries of CUDA_VISIBLE_DEVICES itself, whatever their form, but shows a process only one
/// MIG instance. So of a list of those, this hides all but that of `slot`, which must happen before CUDA
/// starts. Returns how many there were.
int keep_own_mig_instance(int slot);

}  // namespace shardtrain
