#include "averager/dense/slices.hpp"

#include <algorithm>

#include "lib/base/range.hpp"

namespace shardtrain {

std::vector<Slice> cut_into_slices(std::size_t number, const TensorEntry& tensor, MergeRule rule,
                                   bool orthogonalizes) {
  constexpr int64_t cached_elements = 16 << 10;  // The sums of this many fit a CPU's cache.
  constexpr int64_t block_rows = 64;          // The cost of each element grows with a block's shorter side.
  constexpr int64_t most_elements = 1 << 18;  // An MPI rank holds a slice of every rank at once.

  std::vector<Slice> slices;
  const int64_t elements = element_count(tensor.shape);
  const bool is_matrix = orthogonalizes && rule == MergeRule::parameter && elements > 0 &&
                         std::ssize(tensor.shape) > (tensor.is_complex ? 2 : 1);
  const int64_t columns = is_matrix ? elements / tensor.shape.front() : 0;
  if (!is_matrix || columns > most_elements) {
    for (int64_t first = 0; first < elements; first += cached_elements) {
      const int64_t count = std::min(cached_elements, elements - first);
      slices.push_back({number, tensor.type, rule, first, count, count});
    }
    return slices;
  }
  const int64_t most_rows =
      columns <= block_rows ? cached_elements / columns : std::min(block_rows, most_elements / columns);
  const int64_t blocks = divide_up(tensor.shape.front(), most_rows);
  for (int64_t block = 0; block < blocks; ++block) {
    const Range rows = even_part(tensor.shape.front(), blocks, block);
    slices.push_back({number, tensor.type, rule, rows.first * columns, rows.size() * columns, columns});
  }
  return slices;
}

}  // namespace shardtrain
