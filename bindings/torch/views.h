// Lets negative and conjugate views reach the backend as they are. PyTorch would pass it copies, and drop what is
// written to them, since its collectives do not declare their outputs. Other backends get PyTorch's copies as before.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>

namespace tutti::pytorch {

class ViewKernel final : public c10::OperatorKernel {
 public:
  ViewKernel(const c10::OperatorHandle& op, c10::DispatchKey key)
      : key_(key), copying_(op.getComputedKernelForDispatchKey(key)) {}

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet keys, c10::Stack* stack) {
    if (!is_for_tutti(torch::jit::last(*stack, op.schema().arguments().size()), keys))
      return copying_.callBoxed(op, keys, stack);
    op.redispatchBoxed(keys & c10::DispatchKeySet(c10::DispatchKeySet::FULL_AFTER, key_), stack);
  }

 private:
  static bool is_for_tutti(c10::ArrayRef<c10::IValue> arguments, c10::DispatchKeySet keys) {
    const auto& group_type = c10::getCustomClassType<c10::intrusive_ptr<c10d::ProcessGroup>>();
    const auto* found = std::ranges::find_if(
        arguments, [&](const c10::IValue& value) { return value.isCustomClass() && value.type() == group_type; });
    if (found == arguments.end()) return false;
    const auto group = found->toCustomClass<c10d::ProcessGroup>();
    const c10::DeviceType type = c10::dispatchKeyToDeviceType(
        c10::toRuntimePerBackendFunctionalityKey(c10::DispatchKey::Dense, keys.highestBackendKey()));
    const bool is_served =
        std::ranges::any_of(group->getDeviceTypes(), [&](at::Device device) { return device.type() == type; });
    return is_served && group->getBackend(type)->getBackendName() == "tutti";
  }

  c10::DispatchKey key_;
  c10::SafeKernelFunction copying_;
};

// Once, and for good.
inline void pass_views_through() {
  static auto* const registrations = new std::vector<c10::RegistrationHandleRAII>;
  c10::Dispatcher& dispatcher = c10::Dispatcher::singleton();
  for (const c10::OperatorName& name : dispatcher.getAllOpNames()) {
    const auto op = name.getNamespace() == "c10d" ? dispatcher.findSchema(name) : std::nullopt;
    for (const c10::DispatchKey key : {c10::DispatchKey::Negative, c10::DispatchKey::Conjugate}) {
      if (!op || op->hasKernelForDispatchKey(key)) continue;
      auto kernel = c10::KernelFunction::makeFromBoxedKernel(
          c10::BoxedKernel::makeFromFunctor(std::make_unique<ViewKernel>(*op, key)));
      registrations->push_back(dispatcher.registerImpl(name, key, std::move(kernel), std::nullopt, nullptr, "tutti"));
    }
  }
}

}  // namespace tutti::pytorch
