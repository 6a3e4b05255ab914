#include "lib/loader/hdf5/samples.hpp"

#include <cstring>

#include "lib/base/error.hpp"
#include "lib/base/text.hpp"
#include "lib/loader/hdf5/contiguous_rows.hpp"
#include "lib/loader/hdf5/gzip_chunks.hpp"
#include "lib/weights/visit_element_type.hpp"

namespace shardtrain {
namespace {

/// Returns the position of an array's element `index` after the order of the axes is reversed.
int64_t reversed_index(int64_t index, const Shape& shape) {
  int64_t reversed = 0;
  for (auto size = shape.rbegin(); size != shape.rend(); index /= *size++)
    reversed = reversed * *size + index % *size;
  return reversed;
}

}  // namespace

Hdf5Samples::Hdf5Samples(Hdf5Array array, const std::vector<std::string>& fields,
                         const std::string& sample_axis)
    : array_(std::move(array)), cells_(array_.shape()) {
  layout_.label = array_.label();
  if (array_.is_void()) return;
  if (array_.is_placeholder()) throw InputError("{} is a netCDF dimension without values", layout_.label);
  choose_fields(fields);
  layout_.rows = 1;
  if (sample_axis != "none") {
    if (cells_.empty())
      throw InputError(
          "{} has no axes, expected one that counts samples; or `sample_axis: none` for a file of one sample",
          layout_.label);
    axis_ = sample_axis == "last" ? cells_.size() - 1 : 0;
    layout_.rows = cells_[*axis_];
    cells_.erase(cells_.begin() + static_cast<std::ptrdiff_t>(*axis_));
    if (const Shape chunk = array_.chunk(); !chunk.empty()) layout_.chunk_rows = chunk[*axis_];
  }

  layout_.shape = is_reversed() ? Shape(cells_.rbegin(), cells_.rend()) : cells_;
  layout_.type = fields_.front().type.value();
  int64_t width = 0;
  for (const Field& field : fields_) {
    layout_.type = common_type(layout_.type, field.type.value());
    width += element_count(field.shape);
  }
  if (fields_.size() > 1) layout_.shape.insert(layout_.shape.begin(), width);
  if (fields_.size() == 1) std::ranges::copy(fields_.front().shape, std::back_inserter(layout_.shape));
  if (holds_plain_numbers()) packing_ = Packing(array_, layout_.type);
  layout_.type = packing_.type_for(layout_.type);
}

void Hdf5Samples::choose_fields(const std::vector<std::string>& names) {
  const std::vector<Field> all = fields_of(array_);
  std::vector<std::string> known(all.size());
  std::ranges::transform(all, known.begin(), &Field::name);
  if (names.empty() && known != std::vector<std::string>{""})
    throw InputError("{} holds a table of named fields; choose some with `fields`, from {}", layout_.label,
                     list_some(known));

  for (const std::string& name : names.empty() ? known : names) {
    const auto field = std::ranges::find(all, name, &Field::name);
    if (field == all.end())
      throw InputError("{} has no field {}; {}", layout_.label, quote(name), suggest(name, known));
    if (!field->type)
      throw InputError("{} holds {}, expected numbers", layout_.label, describe_values(*field));
    fields_.push_back(*field);
  }
}

bool Hdf5Samples::holds_plain_numbers() const {
  const H5T_class_t kind = H5Tget_class(array_.type());
  return kind == H5T_INTEGER || kind == H5T_FLOAT;
}

void Hdf5Samples::read(Range rows, ElementType type, std::byte* out) {
  const int64_t sample_bytes = element_count(layout_.shape) * size_of(type);
  if (!holds_plain_numbers()) {
    // Whole rows are read even for a few fields, so very wide rows are read in steps.
    constexpr int64_t most_bytes = 32 << 20;
    const int64_t step = std::max<int64_t>(
        1, most_bytes / element_count(cells_) / static_cast<int64_t>(H5Tget_size(array_.type())));
    for (int64_t row = rows.first; row < rows.last; row += step)
      read_fields({row, std::min(rows.last, row + step)}, type, out + (row - rows.first) * sample_bytes);
    return;
  }
  values_.resize(is_reversed() ? rows.size() * sample_bytes : 0);
  array_.read(axis_, rows, native_type(type), is_reversed() ? values_.data() : out);
  if (is_reversed()) arrange(rows.size(), /*width=*/1, type, out);
  packing_.unpack(type, {out, out + rows.size() * sample_bytes});
}

void Hdf5Samples::scatter(Destination destination, Decoders& decoders) {
  if (holds_plain_numbers()) {
    if (const auto chunks = GzipChunks::of(array_, axis_, packing_))
      return scatter_chunks(*chunks, destination, decoders);
    if (!is_reversed() && !packing_.changes_values()) {
      if (const auto rows = ContiguousRows::of(array_, destination.type, layout_.sample_bytes()))
        return rows->fetch(destination, decoders);
    }
  }
  Samples::scatter(destination, decoders);
}

void Hdf5Samples::scatter_chunks(const GzipChunks& chunks, Destination destination, Decoders& decoders) {
  const std::span<const Pick>& rest = destination.picks;
  while (!rest.empty() && !decoders.is_stopped()) {
    const int64_t end = (rest.front().row / layout_.chunk_rows + 1) * layout_.chunk_rows;
    const Destination part =
        destination.take(std::ranges::lower_bound(rest, end, {}, &Pick::row) - rest.begin());
    if (!chunks.fetch(array_.id(), part, decoders)) Samples::scatter(part, decoders);
  }
}

void Hdf5Samples::read_fields(Range rows, ElementType type, std::byte* out) {
  const hsize_t count = rows.size() * element_count(cells_);
  const std::size_t element_bytes = H5Tget_size(array_.type());
  elements_.resize(count * element_bytes);
  array_.read(axis_, rows, array_.type(), elements_.data());
  // H5Treclaim frees the variable-length values of the fields that are not wanted.
  ErrorTrap trap;
  const Hdf5Id space(H5Screate_simple(1, &count, nullptr));
  if (H5Tdetect_class(array_.type(), H5T_VLEN) > 0 || H5Tdetect_class(array_.type(), H5T_STRING) > 0)
    H5Treclaim(array_.type(), space, H5P_DEFAULT, elements_.data());

  for (const Field& field : fields_) {
    const int64_t width = element_count(field.shape);
    const std::size_t bytes = width * H5Tget_size(field.value_type);
    values_.resize(count * std::max<std::size_t>(bytes, width * size_of(type)));
    for (std::size_t i = 0; i < count; ++i)
      std::memcpy(&values_[i * bytes], &elements_[i * element_bytes + field.offset], bytes);
    if (H5Tconvert(field.value_type, native_type(type), count * width, values_.data(), nullptr, H5P_DEFAULT) <
        0)
      trap.fail(std::format("{}: cannot convert {} to numbers", layout_.label, describe_values(field)));
    arrange(rows.size(), width, type, out);
    out += width * element_count(cells_) * size_of(type);
  }
}

void Hdf5Samples::arrange(int64_t rows, int64_t width, ElementType type, std::byte* out) const {
  const int64_t cells = element_count(cells_);
  const int64_t sample = element_count(layout_.shape);
  // Several fields are channels, and come before the cells.
  const int64_t cell_stride = fields_.size() > 1 ? 1 : width;
  const int64_t value_stride = fields_.size() > 1 ? cells : 1;
  visit_element_type(type, [&]<class T>(T) {
    const auto* stored = reinterpret_cast<const T*>(values_.data());
    for (int64_t cell = 0; cell < cells; ++cell) {
      T* place =
          reinterpret_cast<T*>(out) + (is_reversed() ? reversed_index(cell, cells_) : cell) * cell_stride;
      for (int64_t row = 0; row < rows; ++row) {
        const T* element = stored + (is_reversed() ? cell * rows + row : row * cells + cell) * width;
        for (int64_t i = 0; i < width; ++i) place[row * sample + i * value_stride] = element[i];
      }
    }
  });
}

}  // namespace shardtrain
