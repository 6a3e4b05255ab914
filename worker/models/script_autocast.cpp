#include "worker/models/script_autocast.hpp"

#include <ATen/core/builtin_function.h>

#include <stack>

#include "worker/device/arithmetic.hpp"

namespace shardtrain {
namespace {

thread_local std::stack<Autocast> open_blocks;

/// The block's object stays on the stack as the result of __enter__.
void enter_block(torch::jit::Stack& stack) {
  const c10::ivalue::Object& block = stack.back().toObjectRef();
  open_blocks.emplace(c10::Device(block.getAttr("device").toStringRef()).type(),
                      block.getAttr("fast_dtype").toScalarType(), block.getAttr("_enabled").toBool());
}

void exit_block(torch::jit::Stack& stack) {
  open_blocks.pop();
  torch::jit::drop(stack, 4);  // drops the object and the three parts of an exception
  stack.emplace_back();
}

}  // namespace

std::vector<std::unique_ptr<torch::jit::Function>> honour_autocast(const torch::jit::Module& module) {
  std::vector<std::unique_ptr<torch::jit::Function>> replacements;
  for (const torch::jit::Function* method : module._ivalue()->compilation_unit()->get_functions()) {
    const std::string& owner = method->qualname().prefix();
    const bool enters = method->name() == "__enter__";
    if (!owner.starts_with("__torch__.torch.") || !owner.ends_with(".autocast") ||
        (!enters && method->name() != "__exit__"))
      continue;
    replacements.push_back(std::make_unique<torch::jit::BuiltinOpFunction>(
        method->qualname(), method->getSchema(), enters ? enter_block : exit_block));
    const auto type = method->getSchema().arguments().front().type()->expect<c10::ClassType>();
    type->unsafeRemoveMethod(method->name());
    type->addMethod(replacements.back().get());
  }
  return replacements;
}

}  // namespace shardtrain
