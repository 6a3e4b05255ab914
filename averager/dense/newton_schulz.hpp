#pragma once

#include <cstdint>
#include <span>

namespace shardtrain {

/// Brings a matrix's larger singular values close to 1, with the same bits wherever this build runs. The
/// matrix is stored row by row, and its Frobenius norm must be at most 1.
void orthogonalize(std::span<float> matrix, int64_t columns);

}  // namespace shardtrain
