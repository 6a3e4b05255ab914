#include "averager/dense/newton_schulz.hpp"

#include <Eigen/Core>
#include <mutex>

namespace shardtrain {
namespace {

/// Takes Muon's five iterations on a matrix that has no more rows than columns.
Eigen::MatrixXf iterate(Eigen::MatrixXf wide) {
  Eigen::MatrixXf gram;
  Eigen::MatrixXf factor;
  Eigen::MatrixXf next;
  for (int iteration = 0; iteration < 5; ++iteration) {
    gram.setZero(wide.rows(), wide.rows());
    gram.selfadjointView<Eigen::Lower>().rankUpdate(wide);
    gram.triangularView<Eigen::StrictlyUpper>() = gram.transpose();
    factor.noalias() = gram * gram;
    factor = 2.0315F * factor - 4.775F * gram;
    factor.diagonal().array() += 3.4445F;
    next.noalias() = factor * wide;
    wide.swap(next);
  }
  return wide;
}

}  // namespace

void orthogonalize(std::span<float> matrix, int64_t columns) {
  // Eigen would cut its sums by the host's cache sizes, and so round differently from host to host.
  static std::once_flag once;
  std::call_once(once, [] { Eigen::setCpuCacheSizes(32 << 10, 256 << 10, 2 << 20); });

  Eigen::Map<Eigen::MatrixXf> transposed(matrix.data(), columns, std::ssize(matrix) / columns);
  if (transposed.rows() <= transposed.cols()) {
    transposed = iterate(transposed);
  } else {
    transposed = iterate(transposed.transpose()).transpose();
  }
}

}  // namespace shardtrain
