#include "lib/loader/hdf5/array.hpp"

#include <array>
#include <boost/algorithm/string/replace.hpp>
#include <climits>
#include <limits>

#include "lib/base/error.hpp"
#include "lib/base/text.hpp"
#include "lib/loader/hdf5/links.hpp"

namespace shardtrain {
namespace {

using Sizes = std::array<hsize_t, H5S_MAX_RANK>;

constexpr std::size_t most_open_sources = 16;
constexpr int64_t unlimited = std::numeric_limits<int64_t>::max();

std::vector<Range> bounds_of(hid_t selection) {
  Sizes first{};
  Sizes last{};
  std::vector<Range> bounds;
  if (H5Sget_select_bounds(selection, first.data(), last.data()) < 0) return bounds;
  for (int axis = 0; axis < H5Sget_simple_extent_ndims(selection); ++axis) {
    const hsize_t end = last.at(axis);
    bounds.push_back({static_cast<int64_t>(first.at(axis)),
                      end == H5S_UNLIMITED ? unlimited : static_cast<int64_t>(end) + 1});
  }
  return bounds;
}

}  // namespace

Hdf5Array::Hdf5Array(hid_t file, std::string path, std::string name, int depth)
    : file_(file),
      path_(std::move(path)),
      name_(std::move(name)),
      depth_(depth),
      dataset_(open_dataset(file_, path_, name_)) {
  ErrorTrap trap;
  type_ = Hdf5Id(H5Dget_type(dataset_));
  const Hdf5Id space(H5Dget_space(dataset_));
  Sizes sizes{};
  const int rank = H5Sget_simple_extent_dims(space, sizes.data(), nullptr);
  if (rank < 0 || !type_.is_valid()) trap.fail(label() + " cannot be read");
  shape_.assign(sizes.begin(), sizes.begin() + rank);
  if (!is_plausible(shape_))
    throw InputError("{} is too large: it has the shape {}", label(), describe(shape_));
  is_void_ = H5Sget_simple_extent_type(space) == H5S_NULL || has_attribute("MATLAB_empty");
  inspect_storage();
}

std::string Hdf5Array::label() const { return std::format("{}: dataset {}", path_, quote(name_)); }

void Hdf5Array::inspect_storage() {
  const Hdf5Id storage(H5Dget_create_plist(dataset_));
  const H5D_layout_t layout = H5Pget_layout(storage);
  if (layout == H5D_CHUNKED) {
    Sizes sizes{};
    const int rank = H5Pget_chunk(storage, sizes.size(), sizes.data());
    chunk_.assign(sizes.begin(), sizes.begin() + std::max(rank, 0));
  }
  for (int i = 0; i < H5Pget_nfilters(storage); ++i) {
    std::array<char, 128> name{};
    const H5Z_filter_t filter =
        H5Pget_filter2(storage, i, nullptr, nullptr, nullptr, name.size(), name.data(), nullptr);
    filters_.push_back({filter, name.data(), H5Zfilter_avail(filter) > 0});
  }

  std::size_t sources = 0;
  if (layout == H5D_VIRTUAL) H5Pget_virtual_count(storage, &sources);
  for (std::size_t i = 0; i < sources; ++i) {
    const Hdf5Id fills(H5Pget_virtual_vspace(storage, i));
    if (H5Sget_select_npoints(fills) == 0) continue;
    const Hdf5Id takes(H5Pget_virtual_srcspace(storage, i));
    sources_.push_back({name_from(std::bind_front(H5Pget_virtual_filename, hid_t{storage}, i)),
                        name_from(std::bind_front(H5Pget_virtual_dsetname, hid_t{storage}, i)),
                        bounds_of(fills),
                        H5Sget_select_type(takes) == H5S_SEL_ALL ? std::vector<Range>{} : bounds_of(takes),
                        H5Sget_select_npoints(fills)});
  }
}

Shape Hdf5Array::chunk() const {
  const Shape chunk = sources_.empty() ? chunk_ : check_source(sources_.front()).second;
  return chunk.size() == shape_.size() ? chunk : Shape{};
}

bool Hdf5Array::has_attribute(const std::string& name) const { return H5Aexists(dataset_, name.c_str()) > 0; }

bool Hdf5Array::is_placeholder() const {
  return text_attribute("NAME").starts_with("This is a netCDF dimension but not");
}

std::vector<double> Hdf5Array::number_attribute(const std::string& name) const {
  if (!has_attribute(name)) return {};
  ErrorTrap trap;
  const Hdf5Id attribute(H5Aopen(dataset_, name.c_str(), H5P_DEFAULT));
  const H5T_class_t kind = H5Tget_class(Hdf5Id(H5Aget_type(attribute)));
  if (attribute.is_valid() && kind != H5T_INTEGER && kind != H5T_FLOAT) return {};
  std::vector<double> values(
      std::max<hssize_t>(H5Sget_simple_extent_npoints(Hdf5Id(H5Aget_space(attribute))), 0));
  if (!attribute.is_valid() || (!values.empty() && H5Aread(attribute, H5T_NATIVE_DOUBLE, values.data()) < 0))
    trap.fail(label() + ": cannot read its attribute " + name);
  return values;
}

std::string Hdf5Array::text_attribute(const std::string& name) const {
  if (!has_attribute(name)) return "";
  ErrorTrap trap;
  const Hdf5Id attribute(H5Aopen(dataset_, name.c_str(), H5P_DEFAULT));
  const Hdf5Id type(H5Aget_type(attribute));
  if (H5Tget_class(type) != H5T_STRING || H5Tis_variable_str(type) > 0 ||
      H5Sget_simple_extent_npoints(Hdf5Id(H5Aget_space(attribute))) != 1)
    return "";
  std::string text(H5Tget_size(type), '\0');
  if (H5Aread(attribute, type, text.data()) < 0) trap.fail(label() + ": cannot read its attribute " + name);
  return text.substr(0, text.find('\0'));
}

void Hdf5Array::check_storage() const {
  for (const auto& [number, name, is_available] : filters_) {
    if (!is_available)
      throw InputError("{} needs the HDF5 filter {} (number {}); point HDF5_PLUGIN_PATH at its plugin",
                       label(), quote(name), number);
  }
  for (const Source& source : sources_) (void)check_source(source);
  check_raw_files();
}

/// Checks the external files that may hold a dataset's bytes, because HDF5 reads zeros past their ends.
void Hdf5Array::check_raw_files() const {
  const Hdf5Id storage(H5Dget_create_plist(dataset_));
  hsize_t left = element_count(shape_) * H5Tget_size(type_);
  for (int i = 0; i < H5Pget_external_count(storage) && left > 0; ++i) {
    std::array<char, PATH_MAX + 1> name{};
    off_t offset = 0;
    hsize_t bytes = 0;
    H5Pget_external(storage, i, PATH_MAX, name.data(), &offset, &bytes);
    bytes = std::min(bytes, left);
    left -= bytes;
    const fs::path raw = fs::path(name_from(std::bind_front(H5Fget_name, id()))).parent_path() / name.data();
    if (!fs::exists(raw) || fs::file_size(raw) < offset + bytes)
      throw InputError("{} keeps its values in {}, which is missing or too short", label(), raw.string());
  }
}

std::pair<Hdf5Id, Shape> Hdf5Array::check_source(const Source& source) const {
  constexpr int deepest = 8;
  const auto unescaped = [&](const std::string& name) {
    if (boost::replace_all_copy(name, "%%", "").find("%b") != std::string::npos)
      throw InputError("{} is a pattern, which leaves unknown how many sources there should be", quote(name));
    return boost::replace_all_copy(name, "%%", "%");
  };
  try {
    if (depth_ > deepest) throw InputError("virtual datasets are nested more than {} deep", deepest);
    const std::string parent = name_from(std::bind_front(H5Fget_name, id()));
    const std::string path =
        source.file == "." ? parent : find_linked_file(parent, unescaped(source.file)).string();
    const Hdf5Id file = open_hdf5(path);
    const Hdf5Array array(file, path, unescaped(source.dataset), depth_ + 1);
    const auto fits = [](const Range& taken, int64_t size) {
      return taken.last == unlimited || taken.last <= size;
    };
    if (source.takes.empty() ? source.values > 0 && element_count(array.shape()) != source.values
                             : !std::ranges::equal(source.takes, array.shape(), fits))
      throw InputError("{} has the shape {}, which does not fit what is taken from it", array.label(),
                       describe(array.shape()));
    array.check_storage();
    return {file, array.chunk_};
  } catch (const InputError& error) {
    if (depth_ > 0) throw;
    throw InputError("{} is virtual, and a source cannot be read: {}", label(), error.what());
  }
}

Range Hdf5Array::open_sources(std::optional<std::size_t> axis, Range rows) {
  std::multimap<int64_t, std::size_t> needed;  // the key is a source's first row
  for (std::size_t i = 0; i < sources_.size(); ++i) {
    const Range filled = axis ? sources_[i].fills.at(*axis) : rows;
    if (filled.first < rows.last && rows.first < filled.last) needed.emplace(filled.first, i);
  }
  if (needed.size() > most_open_sources)
    rows.last = std::max(rows.first + 1, std::next(needed.begin(), most_open_sources)->first);
  needed.erase(needed.lower_bound(rows.last), needed.end());

  // HDF5 keeps sources open as long as their virtual dataset, and would treat running out of descriptors as a
  // missing file. Reopening the dataset closes the sources.
  const auto is_new = [&](const auto& entry) { return !open_sources_.contains(entry.second); };
  if (open_sources_.size() >= most_open_sources && std::ranges::any_of(needed, is_new)) {
    dataset_ = Hdf5Id();
    open_sources_.clear();
    dataset_ = open_dataset(file_, path_, name_);
  }
  for (const auto& entry : needed) {
    if (is_new(entry)) open_sources_.emplace(entry.second, check_source(sources_[entry.second]).first);
  }
  return rows;
}

void Hdf5Array::read(std::optional<std::size_t> axis, Range rows, hid_t type, std::byte* out) {
  std::vector<hsize_t> count(shape_.begin(), shape_.end());
  std::vector<hsize_t> start(count.size());
  if (axis) count[*axis] = rows.size();
  const Hdf5Id memory(H5Screate_simple(static_cast<int>(count.size()), count.data(), nullptr));
  for (Range rest = rows; rest.size() > 0;) {
    const Range part = open_sources(axis, rest);
    ErrorTrap trap;
    const Hdf5Id stored(H5Dget_space(dataset_));
    if (axis) {
      count[*axis] = part.size();
      for (const auto& [space, origin] : {std::pair{hid_t{stored}, int64_t{0}}, {memory, rows.first}}) {
        start[*axis] = part.first - origin;
        H5Sselect_hyperslab(space, H5S_SELECT_SET, start.data(), nullptr, count.data(), nullptr);
      }
    }
    if (H5Dread(dataset_, type, memory, stored, H5P_DEFAULT, out) < 0)
      trap.fail(std::format("{}: cannot read rows {} to {}", label(), part.first, part.last - 1));
    rest.first = part.last;
  }
}

}  // namespace shardtrain
