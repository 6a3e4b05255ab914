#include "worker/train/prediction_writer.hpp"

#include <algorithm>

#include "lib/base/text.hpp"
#include "lib/loader/hdf5/contents.hpp"

namespace shardtrain {
namespace {

at::Tensor in_stored_units(const at::Tensor& seen, const ColumnConfig& config) {
  const at::Tensor values = (seen.to(at::kDouble) - config.offset) / config.scale;
  return config.transform == "log1p" ? values.expm1() : values;
}

/// Converts class numbers to the file's labels, as integers unless the scaling makes them fractional.
at::Tensor as_labels(const at::Tensor& classes, const ColumnConfig& config) {
  const auto is_whole = [](double value) { return std::abs(value - std::round(value)) < 0.01; };
  const at::Tensor labels = in_stored_units(classes, config);
  const bool are_whole =
      config.transform == "none" && is_whole(1 / config.scale) && is_whole(config.offset / config.scale);
  return are_whole ? labels.round().to(at::kLong) : labels;
}

}  // namespace

PredictionWriter::PredictionWriter(const fs::path& path, const Setup& setup, const Objective& objective,
                                   bool knows_target_layout)
    : path_(path),
      setup_(&setup),
      objective_(&objective),
      knows_target_layout_(knows_target_layout),
      file_(path, setup.valid.samples()) {}

void PredictionWriter::append(const Tensors& outputs, int64_t samples) {
  std::set<std::string> groups;
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (outputs[i].dim() == 0 || outputs[i].size(0) != samples)
      continue;  // the output is not per sample, such as a term of the model's own loss
    std::string group = i < setup_->targets() ? setup_->valid.columns[setup_->inputs() + i].name() : "";
    if (group.empty() || !groups.insert(group).second) group = std::format("output_{}", i);
    append_output(i, outputs[i], outputs.size() == 1 ? "" : group + "/");
  }
}

void PredictionWriter::append_output(std::size_t number, const at::Tensor& output, const std::string& group) {
  const Meaning meaning = objective_->meaning(number);
  if (meaning == Meaning::unknown) return write(group + "predictions", output);
  // Under the model's own loss the meaning is only inferred, so the raw outputs are written too.
  if (meaning != Meaning::values && setup_->config.train.has_own_loss()) write(group + "outputs", output);
  const std::size_t column = setup_->inputs() + number;
  const ColumnConfig& config = setup_->column(Split::valid, column);
  if (meaning == Meaning::values) {
    const bool is_wide = setup_->valid.columns[column].type == ElementType::f64 || config.offset != 0;
    write(group + "predictions",
          in_stored_layout(in_stored_units(output, config).to(is_wide ? at::kDouble : at::kFloat), column));
  } else if (meaning == Meaning::yes_or_no_scores) {
    write(group + "predictions", in_stored_layout(as_labels(output.gt(0), config), column));
    write(group + "probabilities", in_stored_layout(output.sigmoid(), column));
  } else {
    const at::Tensor classes = output.argmax(1);
    write(group + "predictions",
          setup_->is_integer(column) ? in_stored_layout(as_labels(classes, config), column) : classes);
    write(group + "probabilities",
          config.channels == "last" ? output.softmax(1).movedim(1, -1) : output.softmax(1));
  }
}

at::Tensor PredictionWriter::in_stored_layout(const at::Tensor& values, std::size_t column) const {
  const bool has_channels_last = setup_->column(Split::valid, column).channels == "last";
  Shape shape = setup_->valid.columns[column].shape;
  if (!knows_target_layout_ || element_count(shape) != values[0].numel()) {
    shape = sample_shapes({values}).front();
    if (shape == Shape{1}) shape.clear();
  } else if (has_channels_last && !shape.empty()) {
    std::ranges::rotate(shape, shape.end() - 1);
  }
  shape.insert(shape.begin(), values.size(0));
  return has_channels_last && shape.size() > 2 ? values.reshape(shape).movedim(1, -1) : values.reshape(shape);
}

void PredictionWriter::write(const std::string& name, const at::Tensor& values) {
  const bool has_native_type = values.scalar_type() == at::kDouble || values.scalar_type() == at::kLong;
  const at::Tensor stored =
      values.to(at::kCPU, has_native_type ? values.scalar_type() : at::kFloat).contiguous();
  const TensorEntry entry = entry_for({name, stored});
  file_.append(name, entry.type, entry.shape, stored.const_data_ptr());
  if (std::ranges::count(names_, name) == 0) names_.push_back(name);
}

std::string PredictionWriter::describe() const {
  return std::format("{} to {}", list_some(names_), path_.string());
}

bool is_prediction_file(const fs::path& path) {
  try {
    return fs::is_empty(path) || std::ranges::all_of(list_contents(path), [](const DatasetSummary& dataset) {
             const fs::path name = fs::path(dataset.name).filename();
             return name == "predictions" || name == "probabilities" || name == "outputs";
           });
  } catch (const InputError&) {
    return false;
  }
}

}  // namespace shardtrain
