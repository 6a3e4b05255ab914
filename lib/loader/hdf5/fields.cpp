#include "lib/loader/hdf5/fields.hpp"

#include <array>
#include <bit>
#include <format>
#include <sstream>

namespace shardtrain {
namespace {

std::optional<ElementType> element_type_for(hid_t stored) {
  const std::size_t size = H5Tget_size(stored);
  if (H5Tget_class(stored) == H5T_FLOAT) return size <= 4 ? ElementType::f32 : ElementType::f64;
  if (H5Tget_class(stored) != H5T_INTEGER) return std::nullopt;
  return element_type_named(
      std::format("{}{}", H5Tget_sign(stored) == H5T_SGN_2 ? 'I' : 'U', 8 * std::bit_ceil(size)));
}

void collect_fields(Field field, std::vector<Field>& fields) {
  const Hdf5Id type = field.value_type;
  const H5T_class_t kind = H5Tget_class(type);
  if (kind == H5T_COMPOUND && field.shape.empty()) {
    for (int i = 0; i < H5Tget_nmembers(type); ++i) {
      const std::unique_ptr<char, herr_t (*)(void*)> name(H5Tget_member_name(type, i), H5free_memory);
      collect_fields({{field.name + (field.name.empty() ? "" : "/") + name.get()},
                      field.offset + H5Tget_member_offset(type, i),
                      {},
                      Hdf5Id(H5Tget_member_type(type, i))},
                     fields);
    }
    return;
  }
  if (kind == H5T_ARRAY) {
    std::array<hsize_t, H5S_MAX_RANK> sizes{};
    const int rank = H5Tget_array_dims2(type, sizes.data());
    field.shape.insert(field.shape.end(), sizes.begin(), sizes.begin() + rank);
  }
  if (kind == H5T_ARRAY || kind == H5T_ENUM) {
    field.value_type = Hdf5Id(H5Tget_super(type));
    return collect_fields(field, fields);
  }
  // PyTables stores booleans as bit fields, which HDF5 cannot convert to numbers.
  if (kind == H5T_BITFIELD && H5Tget_size(type) == 1) field.value_type = Hdf5Id(H5Tcopy(H5T_NATIVE_UINT8));
  field.type = element_type_for(field.value_type);
  fields.push_back(field);
}

/// pandas packs its columns into blocks, and pickles each block's column names one to a line.
std::vector<std::string> pandas_names(const std::string& pickled) {
  std::vector<std::string> names;
  std::istringstream lines(pickled);
  for (std::string line; std::getline(lines, line);) {
    if (!line.starts_with('V') && !line.starts_with("aV")) continue;
    std::string& name = names.emplace_back();
    for (const unsigned char letter : line.substr(line.find('V') + 1))
      name += letter > '~' ? std::format("\\x{:02x}", letter) : std::string(1, static_cast<char>(letter));
  }
  return names;
}

}  // namespace

std::vector<Field> fields_of(const Hdf5Array& array) {
  std::vector<Field> members;
  collect_fields({.value_type = Hdf5Id(H5Tcopy(array.type()))}, members);
  std::vector<Field> fields;
  for (const Field& member : members) {
    const std::vector<std::string> names = pandas_names(
        member.name.starts_with("values_block_") ? array.text_attribute(member.name + "_kind") : "");
    if (member.shape != Shape{std::ssize(names)}) {
      fields.push_back(member);
      continue;
    }
    for (std::size_t i = 0; i < names.size(); ++i)
      fields.push_back({{names[i], member.name},
                        member.offset + i * H5Tget_size(member.value_type),
                        {},
                        member.value_type,
                        member.type});
  }
  return fields;
}

std::string describe_values(const Field& field) {
  const std::size_t bits = 8 * H5Tget_size(field.value_type);
  switch (H5Tget_class(field.value_type)) {
    case H5T_FLOAT: return std::format("float{}", bits);
    case H5T_INTEGER:
      return std::format("{}int{}", H5Tget_sign(field.value_type) == H5T_SGN_2 ? "" : "u", bits);
    case H5T_STRING: return "text";
    case H5T_VLEN: return "rows of varying length";
    case H5T_REFERENCE: return "references";
    default: return "elements that are no numbers";
  }
}

}  // namespace shardtrain
