// libtorch's operator callbacks. They run for every operator, so they decide quickly and keep no state but the thread's.
#pragma once

#include <ATen/record_function.h>
#include <torch/csrc/autograd/functions/accumulate_grad.h>

#include <atomic>
#include <exception>
#include <string_view>

#include "forks.h"
#include "sightings.h"

namespace leaktop {

inline const Hooks* hooks = nullptr;
inline std::atomic<at::CallbackHandle> output_callback = 0, input_callback = 0, range_callback = 0;
inline std::atomic<bool> is_tracing = true;

struct ThreadState {
  const at::RecordFunction* outermost;
  // The custom Function that was called with grad mode on, and whose forward is running.
  const at::RecordFunction* function;
  Treatment treatment;
  // The leaf whose accumulator is running, and keeps it alive.
  const c10::TensorImpl* leaf;
};
inline thread_local ThreadState this_thread{};

inline bool is_backward_node(std::string_view name) { return name.starts_with("autograd::engine::evaluate_function"); }

// Gives whether `node` is the accumulator of a leaf that can be held.
inline bool find_leaf(Node* node, Leaf* leaf) {
  // Accumulators are the nodes with the highest sequence number, which is cheaper to test than their type.
  if (!node || node->sequence_nr() != UINT64_MAX) return false;
  auto* accumulator = dynamic_cast<torch::autograd::AccumulateGrad*>(node);
  if (!accumulator || !accumulator->variable.defined()) return false;
  c10::TensorImpl* impl = accumulator->variable.unsafeGetTensorImpl();
  if (!is_holdable(*impl)) return false;
  const c10::VariableVersion& counter = impl->version_counter();
  *leaf = {make_ref<WeakTensor>(accumulator->variable.getIntrusivePtr()), impl->unsafe_storage().unsafeGetStorageImpl(),
           impl->is_inference() ? 0 : counter.current_version()};
  return true;
}

inline void begin_node() {
  const NodePtr node = torch::autograd::get_current_node();
  Leaf leaf;
  if (guarded([&] { return find_leaf(node.get(), &leaf); })) {
    this_thread.leaf = static_cast<const c10::TensorImpl*>(leaf.tensor.object);
    hooks->begin_accumulator(&leaf);
  } else {
    hooks->begin_node(make_ref<WeakNode>(node));
  }
}

inline void end_node() {
  const c10::TensorImpl* leaf = std::exchange(this_thread.leaf, nullptr);
  const auto* meta = leaf ? static_cast<const torch::autograd::AutogradMeta*>(leaf->autograd_meta()) : nullptr;
  hooks->end_node(meta ? meta->grad_.unsafeGetTensorImpl()->unsafe_storage().unsafeGetStorageImpl() : nullptr);
}

// The parts of a composite operator can be saved for backward, and those that a subclass such as DTensor runs for it
// make its inner tensors. Of any other part, nothing outlives the operator.
inline bool may_outlive_operator() {
  using c10::impl::tls_is_dispatch_key_excluded;
  return !tls_is_dispatch_key_excluded(c10::DispatchKey::AutogradFunctionality) ||
         tls_is_dispatch_key_excluded(c10::DispatchKey::PythonTLSSnapshot);
}

// The engine's ranges and custom Functions share the operators' scope. Taken for operators, they would hide what runs inside them.
inline std::unique_ptr<at::ObserverContext> on_start(const at::RecordFunction& call) {
  ThreadState& thread = this_thread;
  if (thread.outermost) return nullptr;
  const std::string_view name = call.name();
  if (is_backward_node(name)) {
    begin_node();
  } else if (name.starts_with("aten::") || (!name.starts_with("profiler::") && call.operator_name())) {
    const bool grad_mode = c10::GradMode::is_enabled();
    thread.treatment = hooks->begin(name.data(), reinterpret_cast<uintptr_t>(&call), grad_mode, thread.function);
    thread.outermost = &call;
    if (thread.treatment == Treatment::WatchWithoutGrad) c10::GradMode::set_enabled(false);
  } else if (!thread.function && call.seqNr() >= 0 && c10::GradMode::is_enabled()) {
    thread.function = &call;
  }
  return nullptr;
}

inline void report_outputs(const at::RecordFunction& call, bool outermost) noexcept {
  const bool in_place = std::string_view(call.name()).ends_with('_');
  Sightings sightings({.inner = !outermost,
                       .in_place = in_place,
                       .grad_suspended = this_thread.treatment == Treatment::WatchWithoutGrad,
                       .with_bases = in_place && input_callback.load(std::memory_order_relaxed)});
  guarded([&] {
    for (const auto& output : call.outputs()) sightings.add(output);
    return true;
  });
  hooks->outputs(sightings.all.data(), sightings.all.size(), outermost);
}

inline void on_end(const at::RecordFunction& call, at::ObserverContext*) {
  ThreadState& thread = this_thread;
  const bool watched = thread.treatment != Treatment::Ignore;
  if (thread.outermost == &call) {
    if (thread.treatment == Treatment::WatchWithoutGrad) c10::GradMode::set_enabled(true);
    if (watched) report_outputs(call, true);
    thread.outermost = nullptr;
    if (watched) hooks->end(call.outputs().empty() && std::uncaught_exceptions() > 0);
  } else if (thread.function == &call) {
    thread.function = nullptr;
  } else if (!thread.outermost) {
    if (is_backward_node(call.name())) end_node();
  } else if (watched && may_outlive_operator()) {
    report_outputs(call, false);
  }
}

inline void show(const char* name, const Shown* tensors, size_t count) noexcept {
  if (this_thread.outermost || !output_callback || !is_tracing) return;
  const auto depth = reinterpret_cast<uintptr_t>(__builtin_frame_address(0));
  if (hooks->begin(name, depth, false, this_thread.function) == Treatment::Ignore) return;
  for (const auto& [impl, is_new] : c10::ArrayRef(tensors, count)) {
    Sightings sightings({.found = !is_new});
    guarded([&] {
      using Pointer = c10::intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>;
      sightings.add(at::Tensor(Pointer::reclaim_copy(static_cast<c10::TensorImpl*>(impl))));
      return true;
    });
    hooks->outputs(sightings.all.data(), sightings.all.size(), true);
  }
  hooks->end(false);
}

// A callback of its own, since asking for inputs slows every operator. It runs after on_start.
inline std::unique_ptr<at::ObserverContext> on_inputs(const at::RecordFunction& call) {
  if (this_thread.outermost != &call || this_thread.treatment == Treatment::Ignore) return nullptr;
  Sightings sightings({.in_place = true});
  size_t of_first_input = 0;
  guarded([&] {
    for (const auto& input : call.inputs()) {
      sightings.add(input);
      if (&input == call.inputs().begin()) of_first_input = sightings.all.size();
    }
    return true;
  });
  hooks->inputs(sightings.all.data(), sightings.all.size(), of_first_input, sightings.any_requires_grad);
  return nullptr;
}

// torch.optim puts this range around a step and its hooks. It ends even if the step raises, when no hook is called.
inline void on_range_end(const at::RecordFunction& range, at::ObserverContext*) {
  if (std::string_view(range.name()).starts_with("Optimizer.step#")) hooks->end_optimizer();
}

// Every change to libtorch's list of callbacks goes through here.
template <class Change>
void change_callbacks(Change change) noexcept {
  guarded([&] {
    prepare_for_forks();
    const std::lock_guard lock(switching);
    change();
    return true;
  });
}

inline void set_callback(std::atomic<at::CallbackHandle>& handle, bool on, at::RecordFunctionCallback callback,
                         at::RecordScope scope = at::RecordScope::FUNCTION) noexcept {
  change_callbacks([&] {
    if (on && !handle) handle = at::addGlobalCallback(callback.scopes({scope}));
    if (!on && handle) at::removeCallback(handle.exchange(0));
  });
}

inline void enable_callback(const std::atomic<at::CallbackHandle>& handle, bool on) noexcept {
  change_callbacks([&] {
    if (handle) on ? at::reenableCallback(handle) : at::disableCallback(handle);
  });
}

// Null stops watching. Operators that have already begun still end through the old hooks.
inline void watch(const Hooks* given) noexcept {
  if (given) hooks = given;
  is_tracing = true;
  set_callback(output_callback, given != nullptr, at::RecordFunctionCallback(on_start, on_end).needsOutputs(true));
  set_callback(range_callback, given != nullptr, at::RecordFunctionCallback(nullptr, on_range_end), at::RecordScope::USER_SCOPE);
}

inline void watch_inputs(bool on) noexcept {
  set_callback(input_callback, on, at::RecordFunctionCallback(on_inputs).needsInputs(true));
}

// Affects every thread, but no callback other than ours.
inline void suspend_callbacks(bool suspended) noexcept {
  enable_callback(output_callback, !suspended && is_tracing);
  enable_callback(input_callback, !suspended && is_tracing);
}

// An operator that has begun keeps the callbacks that it began with.
inline void set_tracing(bool on) noexcept {
  is_tracing = on;
  suspend_callbacks(!on);
  enable_callback(range_callback, on);
}

}  // namespace leaktop
