#include "orchestrator/commands/starter_config.hpp"

#include <boost/algorithm/string/replace.hpp>
#include <cmath>
#include <regex>
#include <set>

#include "lib/base/error.hpp"
#include "lib/base/text.hpp"
#include "lib/loader/column.hpp"
#include "lib/plan/setup.hpp"

namespace shardtrain {
namespace {

using Contents = std::vector<DatasetSummary>;

bool mentions(const std::string& name, const char* pattern) {
  return std::regex_search(name.substr(0, 200), std::regex(pattern, std::regex::icase));
}

bool sounds_like_target(const std::string& name) {
  return mentions(name, "(^|[/_])y($|_)|label|target|class|mask|seg|truth|par(am.*)?$");
}

bool is_usable(const DatasetSummary& dataset) {
  return !dataset.is_auxiliary && element_count(dataset.shape) > 0 &&
         std::ranges::any_of(dataset.fields, &FieldSummary::holds_numbers);
}

int64_t size_of(const DatasetSummary& dataset) {
  return element_count(dataset.shape) * dataset.element_bytes;
}

int64_t rows_of(const DatasetSummary& dataset, const std::string& axis) {
  if (axis == "none") return 1;
  if (dataset.shape.empty()) return 0;
  return axis == "last" ? dataset.shape.back() : dataset.shape.front();
}

std::string as_yaml(const std::string& text) {
  const bool is_plain = text.size() < 200 && std::regex_match(text, std::regex(R"([\w/][-\w./]*)")) &&
                        !mentions(text, "^null$");
  return is_plain ? text : json_text(text);
}

std::string as_yaml(const std::vector<std::string>& items) {
  std::vector<std::string> words(items.size());
  std::ranges::transform(items, words.begin(), [](const std::string& item) { return as_yaml(item); });
  return words.size() == 1 ? words.front() : "[" + join(words) + "]";
}

std::string as_yaml(const ColumnConfig& column) {
  std::string text = "{dataset: " + as_yaml(column.dataset);
  if (!column.fields.empty()) text += ", fields: " + as_yaml(column.fields);
  if (!column.exclude.empty()) text += ", exclude: " + as_yaml(column.exclude);
  if (column.sample_axis != "first") text += ", sample_axis: " + column.sample_axis;
  if (column.channels != "first") text += ", channels: " + column.channels;
  if (column.shape) text += ", shape: " + describe(*column.shape);
  if (column.offset != 0) text += std::format(", offset: {}", column.offset);
  if (column.standardize) text += ", standardize: true";
  if (column.missing != "error")
    text += ", missing: " +
            (column.missing.is_string() ? column.missing.get<std::string>() : column.missing.dump());
  return text + "}";
}

struct Guess {
  ColumnConfig config;
  Shape shape;
  std::vector<double> values;  ///< The values are sampled from all over the file.

  void look(const DataFile& file) {
    constexpr int64_t most_values = 1 << 21;
    const std::unique_ptr<Samples> samples = open_column(file, config, resolve_names(file, config));
    shape = samples->layout().shape;
    const int64_t rows = samples->layout().rows;
    const int64_t affordable = std::max<int64_t>(1, most_values / element_count(shape));
    const int64_t reads = rows <= affordable ? 1 : std::min<int64_t>(affordable, 8);
    for (int64_t read = 0; read < reads; ++read) {
      const int64_t first = even_part(rows, reads, read).first;
      const Range part{first, first + std::min(rows, affordable) / reads};
      const std::size_t start = values.size();
      values.resize(start + part.size() * element_count(shape));
      samples->read(part, ElementType::f64, reinterpret_cast<std::byte*>(&values[start]));
    }
    if (std::erase_if(values, [](double value) { return std::isnan(value); }) > 0)
      config.missing = config.standardize ? Json("mean") : Json(0);
  }
};

/// Chooses the datasets and fields of the input and the target.
std::pair<Guess, Guess> choose_columns(Contents contents, const std::string& axis) {
  if (std::ranges::any_of(contents,
                          [](const DatasetSummary& dataset) { return mentions(dataset.name, "train"); }))
    std::erase_if(contents, [](const DatasetSummary& dataset) { return !mentions(dataset.name, "train"); });
  const DatasetSummary lead = std::ranges::max(contents, {}, [](const DatasetSummary& dataset) {
    return std::pair(!sounds_like_target(dataset.name), size_of(dataset));
  });
  Guess input{{.dataset = {lead.name}, .sample_axis = axis, .standardize = true}};
  Guess target{{.dataset = {lead.name}, .sample_axis = axis}};

  std::vector<std::string> candidates;
  for (const FieldSummary& field : lead.fields) {
    if (lead.is_table() && field.holds_numbers) candidates.push_back(field.name);
  }
  std::vector<std::string> columns{lead.name};
  for (const DatasetSummary& other : contents) {
    if (lead.is_table() || other.is_table() || other.name == lead.name ||
        rows_of(other, axis) != rows_of(lead, axis))
      continue;
    candidates.push_back(other.name);
    if (other.shape == lead.shape && element_count(lead.shape) == rows_of(lead, axis))
      columns.push_back(other.name);
  }
  if (candidates.size() < (lead.is_table() ? 2 : 1))
    throw InputError("nothing in it can be the target of {}", quote(lead.name));
  const auto named = std::ranges::find_if(candidates, sounds_like_target);
  const std::string chosen = named != candidates.end() ? *named : candidates.back();

  if (lead.is_table()) {
    target.config.fields = input.config.exclude = {chosen};
    input.config.fields = {"*"};
    if (lead.is_from_pandas && std::ranges::count(candidates, "index") > 0)
      input.config.exclude.emplace_back("index");
  } else {
    std::erase(columns, chosen);
    input.config.dataset = columns;
    target.config.dataset = {chosen};
  }
  return {input, target};
}

/// Gives images a channel axis in front, and returns how many spatial axes they have.
std::size_t arrange(Guess& input) {
  const Shape& shape = input.shape;
  if (shape.size() < 2 || shape.size() > 4) return 0;
  if (shape.size() > 2 && shape.back() < shape.front() && shape.back() <= 16) {
    input.config.channels = "last";
  } else if (shape.size() < 4 && shape.front() > 12) {
    input.config.shape = shape;
    input.config.shape->insert(input.config.shape->begin(), 1);
    return shape.size();
  }
  return shape.size() - 1;
}

/// Returns the loss and its class count, which is 0 if the model needs one output for each target value.
std::pair<std::string, int64_t> choose_loss(Guess& target, bool is_one_to_a_position) {
  constexpr double most_classes = 1000;
  const std::set<double> seen(target.values.begin(), target.values.end());
  const bool are_whole = std::ranges::all_of(seen, [](double value) { return std::trunc(value) == value; });
  if (seen.size() < 2 || !are_whole || *seen.begin() < 0 || *seen.begin() > 1 ||
      *seen.rbegin() >= most_classes)
    return {"mse", 0};
  if (*seen.rbegin() == 1) return {"bce_with_logits", 0};
  if (!is_one_to_a_position || 2 * static_cast<double>(seen.size()) < *seen.rbegin()) return {"mse", 0};
  target.config.offset = -*seen.begin();
  return {"cross_entropy", static_cast<int64_t>(*seen.rbegin() - *seen.begin()) + 1};
}

std::string describe_model(Guess& input, Guess& target) {
  const std::size_t axes = arrange(input);
  Shape extent(input.shape.end() - static_cast<std::ptrdiff_t>(axes), input.shape.end());
  if (input.config.channels == "last") extent.assign(input.shape.begin(), input.shape.end() - 1);
  const bool is_spatial = axes > 0 && std::ranges::equal(squeezed(target.shape), squeezed(extent));
  const auto [loss, classes] = choose_loss(target, is_spatial || element_count(target.shape) == 1);

  std::vector<std::string> layers;
  for (int i = 0; i < 2 && axes > 0; ++i) {
    layers.insert(layers.end(), {std::format("conv{}d: {{out: {}, kernel: 3, padding: 1}}", axes, 16 << i),
                                 "batch_norm", "relu"});
    if (!is_spatial && std::ranges::min(extent) >= 8) layers.emplace_back("max_pool: 2");
  }
  if (is_spatial) {
    layers.push_back(std::format("conv{}d: {{out: {}, kernel: 1}}", axes, std::max<int64_t>(classes, 1)));
  } else {
    if (axes > 0 && element_count(extent) > 4096) layers.emplace_back("adaptive_avg_pool: 4");
    if (input.shape.size() > 1) layers.emplace_back("flatten");
    if (squeezed(target.shape).size() > 1) target.config.shape = {element_count(target.shape)};
    layers.insert(layers.end(),
                  {"linear: 128", "relu",
                   std::format("linear: {}", classes > 0 ? classes : element_count(target.shape))});
  }
  return std::format("model:\n  layers:\n    - {}\ntrain:\n  loss: {}\n", join(layers, "\n    - "), loss);
}

/// Returns the `valid` line, which names the files' validation or test datasets, or else a fraction.
std::string describe_validation(const Contents& contents, const Guess& input, const Guess& target,
                                int64_t samples) {
  const auto exists = [&](const std::string& name) {
    return std::ranges::count(contents, name, &DatasetSummary::name) > 0;
  };
  for (const char* word : {"valid", "val", "test"}) {
    const auto renamed = [&](std::vector<std::string> names) {
      for (std::string& name : names) boost::replace_first(name, "train", word);
      return names;
    };
    const std::vector<std::string> inputs = renamed(input.config.dataset);
    const std::vector<std::string> targets = renamed(target.config.dataset);
    if (inputs != input.config.dataset && std::ranges::all_of(inputs, exists) && exists(targets.front()))
      return std::format("  valid: {{inputs: [{}], targets: [{}]}}\n", as_yaml(inputs), as_yaml(targets));
  }
  return samples < 5 ? "" : "  valid: {fraction: 0.1}\n";
}

}  // namespace

std::string guess_sample_axis(const Contents& contents, std::size_t files) {
  if (std::ranges::any_of(contents, &DatasetSummary::is_from_matlab)) return "last";
  Contents usable;
  std::ranges::copy_if(contents, std::back_inserter(usable), is_usable);
  if (usable.size() < 2) return "first";
  const DatasetSummary lead =
      std::ranges::max(usable, {}, [](const DatasetSummary& dataset) { return size_of(dataset); });
  const auto agree_on = [&](const char* axis) {
    return std::ranges::count_if(usable, [&](const DatasetSummary& other) {
             return rows_of(other, axis) == rows_of(lead, axis);
           }) > 1;
  };
  if (agree_on("first") || lead.is_table()) return "first";
  // The channels of an image come first, and its mask has none.
  const bool are_images = files > 1 && lead.shape.size() > 2;
  return agree_on("last") && !are_images ? "last" : "none";
}

std::string starter_config(const std::vector<std::string>& files, const std::string& example,
                           Contents contents) {
  const std::string axis = guess_sample_axis(contents, files.size());
  std::erase_if(contents,
                [](const DatasetSummary& dataset) { return !is_usable(dataset) || !dataset.fault.empty(); });
  if (contents.empty()) throw InputError("it holds no samples that can be read");
  auto [input, target] = choose_columns(contents, axis);
  const std::unique_ptr<DataFile> file = open_data_file({}, example);
  input.look(*file);
  target.look(*file);
  const std::string model = describe_model(input, target);
  const int64_t samples =
      std::ssize(files) *
      rows_of(*std::ranges::find(contents, input.config.dataset.front(), &DatasetSummary::name), axis);
  return std::format("data:\n  train: {}\n{}  inputs: [{}]\n  targets: [{}]\n{}merge:\n  every: auto\n",
                     as_yaml(files), describe_validation(contents, input, target, samples),
                     as_yaml(input.config), as_yaml(target.config), model);
}

}  // namespace shardtrain
