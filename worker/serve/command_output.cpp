#include "worker/serve/command_output.hpp"

#include <cmath>
#include <cstring>

#include "lib/base/activity.hpp"
#include "lib/base/error.hpp"
#include "lib/base/text.hpp"
#include "lib/weights/checksum.hpp"
#include "lib/weights/visit_element_type.hpp"
#include "lib/weights/weights.hpp"

namespace shardtrain {
namespace {

bool is_finite(const TensorFile& file, const TensorEntry& tensor) {
  bool has_others = false;
  const auto check = [&](std::span<const std::byte> piece) {
    visit_element_type(tensor.type, [&]<class T>(T value) {
      for (std::size_t offset = 0; offset < piece.size(); offset += sizeof(T)) {
        std::memcpy(&value, &piece[offset], sizeof(T));
        has_others |= !std::isfinite(static_cast<double>(value));
      }
    });
    note_activity();
  };
  if (is_floating(tensor.type)) file.file().for_each_piece(check, tensor.offset, tensor.bytes());
  return !has_others;
}

void check(const TensorFile& written, const TensorFile& start) {
  std::vector<TensorEntry> model = start.tensors();
  std::erase_if(model, [](const TensorEntry& tensor) { return is_optimizer_state(tensor.name); });
  if (model.empty()) throw InputError("it holds no tensors of a model");
  (void)written.locate(model, "the start weights");
  for (const TensorEntry& tensor : written.tensors()) {
    const TensorEntry* before = start.find(tensor.name);
    if (before == nullptr && !is_optimizer_state(tensor.name))
      throw InputError("it has tensor {}, which the start weights lack", quote(tensor.name));
    // A mask holds infinities from the start.
    if (!is_finite(written, tensor) && (before == nullptr || is_finite(start, *before)))
      throw DivergenceError("tensor {} is no longer finite", tensor.name);
  }
}

}  // namespace

CommandOutput::CommandOutput(fs::path target)
    : target_(std::move(target)),
      path_(std::format("{}.{}{}",
                        (target_.empty() ? fs::temp_directory_path() / "weights" : target_).string(),
                        unique_token(), PendingFile::temporary_suffix)) {}

CommandOutput::~CommandOutput() {
  std::error_code never_written;
  fs::remove(path_, never_written);
}

void CommandOutput::publish(const fs::path& start, Metadata more) const {
  try {
    const TensorFile written(path_);
    check(written, TensorFile(start));
    if (target_.empty()) return;
    more.insert(written.metadata().begin(), written.metadata().end());
    WeightsWriter out(target_, written.tensors(), more);
    written.file().for_each_piece(std::bind_front(&WeightsWriter::append, &out),
                                  std::ssize(written.header()));
    out.publish();
  } catch (const InputError& error) {
    throw Error("worker.command's output cannot be merged: {}", error.what());
  }
}

}  // namespace shardtrain
