#include "worker/models/script_model.hpp"

#include <torch/csrc/jit/api/function_impl.h>
#include <torch/csrc/jit/api/module.h>
#include <torch/csrc/jit/ir/constants.h>
#include <torch/csrc/jit/passes/inliner.h>
#include <torch/csrc/jit/python/update_graph_executor_opt.h>
#include <torch/csrc/jit/runtime/graph_iterator.h>
#include <torch/csrc/jit/serialization/import.h>

#include <boost/algorithm/string/trim.hpp>

#include "lib/base/text.hpp"
#include "worker/models/script_autocast.hpp"

namespace shardtrain {
namespace {

namespace jit = torch::jit;

/// Returns the error's cause, followed by its traceback in the user's own code.
std::string describe_failure(const std::exception& error) {
  const auto* own = dynamic_cast<const c10::Error*>(&error);
  std::string text =
      boost::trim_copy(std::string(own != nullptr ? own->what_without_backtrace() : error.what()));
  const std::size_t traceback = text.find("Traceback of TorchScript, original code");
  const std::size_t last_line = text.rfind('\n');
  if (traceback == std::string::npos) return text;
  return text.substr(last_line + 1) + "\n" + text.substr(traceback, last_line - traceback);
}

void flatten(const c10::IValue& value, Tensors& tensors) {
  if (value.isTensor()) {
    tensors.push_back(value.toTensor());
  } else if (value.isTuple()) {
    for (const c10::IValue& item : value.toTupleRef().elements()) flatten(item, tensors);
  } else if (value.isList()) {
    for (const c10::IValue& item : value.toListRef()) flatten(item, tensors);
  } else if (value.isGenericDict()) {
    for (const auto& entry : value.toGenericDict()) flatten(entry.value(), tensors);
  } else if (!value.isNone()) {
    throw InputError("the model returns a {}; expected tensors, alone or in a tuple, list or dict",
                     value.tagKind());
  }
}

/// Outputs are matched to targets by position, so a dict's keys must not suggest another order.
void check_keys(const c10::IValue& returned, const std::vector<std::string>& targets) {
  if (!returned.isGenericDict()) return;
  std::size_t position = 0;
  for (const auto& entry : returned.toGenericDict()) {
    const std::string key = entry.key().isString() ? entry.key().toStringRef() : "";
    if (std::ranges::count(targets, key) > 0 && (position >= targets.size() || targets[position] != key))
      throw InputError(
          "the model returns {} as output {}, but the targets are {}; list them in the same order",
          quote(key), position + 1, join(targets));
    ++position;
  }
}

/// Returns whether a node has dropout or batch norm that no longer follows train() and eval().
bool is_stuck_in_one_mode(const jit::Node& node) {
  if (!node.kind().is_aten() || node.maybeSchema() == nullptr) return false;
  const auto constant = [&](const char* name) {
    const std::optional<int> index = node.schema().argumentIndexWithName(name);
    return index ? jit::toIValue(node.input(*index)) : std::nullopt;
  };
  const auto is_zero = [](const std::optional<c10::IValue>& value) {
    return value && value->isDouble() && value->toDouble() == 0;
  };
  if (node.kind() == c10::aten::batch_norm)
    return constant("training") && !constant("running_mean").value_or(0).isNone();
  if (constant("dropout_p")) return !is_zero(constant("dropout_p"));  // this node is attention
  return constant("train") && !is_zero(constant("p")) && !is_zero(constant("dropout"));
}

class ScriptModel : public Model {
 public:
  ScriptModel(const Setup& setup, at::Device device) {
    try {
      module_ = jit::load(setup.config.model.torchscript.value(), device);
    } catch (const std::exception& error) {
      throw InputError(
          "model.torchscript: expected a file from torch.jit.script(model).save(), but LibTorch says: {}",
          quote(describe_failure(error)));
    }
    autocast_methods_ = honour_autocast(module_);
    for (const auto& [name, tensor] : module_.named_parameters()) adopt_weight(name, tensor);
    for (const auto& [prefix, owner] : module_.named_modules()) {
      for (const auto& [name, tensor] : owner.named_buffers(/*recurse=*/false)) {
        adopt_buffer(prefix.empty() ? name : std::format("{}.{}", prefix, name), tensor);
        buffer_places_.emplace_back(owner, name);
      }
    }
    for (const StoredColumn& target : std::span(setup.train.columns).subspan(setup.inputs()))
      targets_.push_back(fs::path(target.name()).filename());
    inspect_graph();
  }

  Tensors forward(const Tensors& inputs, bool training) override {
    if (is_training_ != training) module_.train(training);
    is_training_ = training;
    return call("forward", inputs, "data.inputs");
  }

  at::Tensor own_loss(const Tensors& outputs, const Tensors& targets) override {
    Tensors arguments = outputs;
    arguments.insert(arguments.end(), targets.begin(), targets.end());
    const Tensors losses = call("loss", arguments, "the outputs and then the targets");
    return losses.size() == 1 ? losses.front() : at::Tensor();
  }

  /// An assignment such as `self.mean = ...` replaces a buffer's tensor, so its values are copied back.
  void settle() override {
    const at::NoGradGuard no_gradients;
    for (std::size_t i = 0; i < buffers_.size() && assigns_attributes_; ++i) {
      auto& [owner, name] = buffer_places_[i];
      const at::Tensor now = owner.attr(name).toTensor();
      const at::Tensor& kept = buffers_[i].tensor;
      if (now.is_same(kept)) continue;
      if (now.sizes() != kept.sizes())
        throw InputError("the model changes the shape of its buffer {}", quote(buffers_[i].name));
      owner.setattr(name, kept.copy_(now));
    }
  }

 private:
  Tensors call(const std::string& name, const Tensors& arguments, std::string_view whose) {
    const std::optional<jit::Method> method = module_.find_method(name);
    if (!method)
      throw InputError("the model has no method {}; one besides forward needs @torch.jit.export", name);
    const std::vector<c10::Argument>& declared = method->function().getSchema().arguments();  // includes self
    const auto required = std::ranges::count_if(
        declared, [](const c10::Argument& argument) { return !argument.default_value(); });
    if (std::ssize(arguments) < required - 1 || arguments.size() > declared.size() - 1)
      throw InputError("the model's {} takes {}, but {} are {}", name, counted(required - 1, "tensor"), whose,
                       arguments.size());

    // Profile-guided optimisation would make a warm worker round differently from a fresh one.
    jit::setGraphExecutorOptimize(false);
    c10::IValue returned;
    try {
      returned = (*method)({arguments.begin(), arguments.end()});
    } catch (const std::exception& error) {
      throw ModelError("the model's {} failed: {}", name, describe_failure(error));
    }
    check_keys(returned, targets_);
    Tensors tensors;
    flatten(returned, tensors);
    return tensors;
  }

  void inspect_graph() {
    std::set<std::string> stuck;
    std::set<std::string> assigned;
    for (const jit::Method& method : module_.get_methods()) {
      if (method.name() != "forward" && method.name() != "loss") continue;
      std::shared_ptr<jit::Graph> graph = method.graph()->copy();
      jit::Inline(*graph);
      jit::DepthFirstGraphNodeIterator nodes(graph);
      for (const jit::Node* node = nodes.next(); node != nullptr; node = nodes.next()) {
        if (is_stuck_in_one_mode(*node))
          stuck.insert(node->kind() == c10::aten::batch_norm ? "batch_norm" : "dropout");
        // The objects of `with` blocks are assigned to as well, but last only for a call.
        if (node->kind() == c10::prim::SetAttr && node->input(0)->type()->is_module())
          assigned.insert(node->s(c10::attr::name));
      }
    }
    assigns_attributes_ = !assigned.empty();
    for (const auto& [owner, name] : buffer_places_) assigned.erase(name);
    if (!stuck.empty()) {
      warnings_.push_back(
          std::format("the model's {} is frozen in one mode for both training and validation, as after "
                      "torch.jit.trace; save it with torch.jit.script",
                      join({stuck.begin(), stuck.end()}, " and ")));
    }
    if (!assigned.empty()) {
      warnings_.push_back(
          std::format("the model assigns to {}, which is neither saved nor merged; if its outputs depend on "
                      "that, make it a buffer",
                      list_some({assigned.begin(), assigned.end()})));
    }
  }

  std::vector<std::string> targets_;
  std::vector<std::unique_ptr<jit::Function>> autocast_methods_;
  jit::Module module_;
  std::optional<bool> is_training_;
  std::vector<std::pair<jit::Module, std::string>> buffer_places_;  ///< The order matches buffers_.
  bool assigns_attributes_ = false;
};

}  // namespace

std::unique_ptr<Model> open_script_model(const Setup& setup, at::Device device) {
  return std::make_unique<ScriptModel>(setup, device);
}

}  // namespace shardtrain
