// libtorch's operator callbacks. They run for every operator, so they decide quickly and keep no state but the thread's.
#pragma once

#include <ATen/SparseCsrTensorImpl.h>
#include <ATen/SparseTensorImpl.h>
#include <ATen/record_function.h>
#include <torch/csrc/autograd/functions/accumulate_grad.h>

#include <exception>
#include <string_view>

#include "refs.h"

namespace leaktop {

inline const Hooks* hooks = nullptr;

struct ThreadState {
  const at::RecordFunction* outermost;
  bool watched;
  bool grad_suspended;
};
inline thread_local ThreadState this_thread{};

// The objects behind an operator's inputs or outputs.
class Sightings {
 public:
  Sightings(bool inner, bool in_place) : inner_(inner), in_place_(in_place) {}

  c10::SmallVector<Sighting, 12> all;
  bool any_requires_grad = false;

  void add(const c10::IValue& value) {
    if (value.isTensor()) {
      add(value.toTensor());
    } else if (value.isList()) {
      for (const auto& item : value.toListRef()) {
        if (!item.isTensor() && !item.isNone()) break;
        add(item);
      }
    }
  }

 private:
  void add(const at::Tensor& tensor) {
    if (!tensor.defined() || tensor.unsafeGetTensorImpl()->is_wrapped_number()) return;
    // A new result has two owners here: the caller and libtorch's record of the call.
    const bool is_found = in_place_ || tensor.use_count() > 2;
    const bool has_history = add_with_node(tensor, inner_, is_found);
    // A node shares the storage of the results that it saves, so there sharing is no sign of age.
    may_be_saved_ = may_be_saved_ || (has_history && !view_meta(tensor));
    any_requires_grad = any_requires_grad || tensor.unsafeGetTensorImpl()->requires_grad();
    add_storages(tensor, is_found);
    if (auto* view = view_meta(tensor)) {
      // Writing through a view changes the history of its base.
      if (has_history) add_with_node(view->get_backward_view().base_, true, in_place_);
      // libtorch would refuse a later write to a view made under no_grad, which the program did not ask for.
      using torch::autograd::CreationMeta;
      if (this_thread.grad_suspended && view->get_creation_meta() == CreationMeta::NO_GRAD_MODE) {
        view->set_creation_meta(CreationMeta::DEFAULT);
      }
    }
  }

  bool add_with_node(const at::Tensor& tensor, bool inner, bool is_found) {
    const NodePtr* node = stored_grad_fn(tensor);
    const bool carries_grad = !node && (tensor.is_floating_point() || tensor.is_complex());
    all.push_back({make_ref<WeakTensor>(tensor.getIntrusivePtr()), Kind::Tensor, inner, is_found, carries_grad});
    if (node) all.push_back({make_ref<WeakNode>(*node), Kind::Node, inner, false, false});
    return node != nullptr;
  }

  void add_storages(const at::Tensor& tensor, bool is_found) {
    c10::TensorImpl* impl = tensor.unsafeGetTensorImpl();
    if (impl->key_set().has_all(c10::DispatchKeySet(c10::DispatchKey::Sparse))) {
      if (auto* coo = dynamic_cast<at::SparseTensorImpl*>(impl)) {
        for (const auto& part : {coo->indices(), coo->values()}) add_storages(part, is_found);
      }
    } else if (impl->key_set().has_all(c10::DispatchKeySet(c10::DispatchKey::SparseCsr))) {
      if (auto* csr = dynamic_cast<at::SparseCsrTensorImpl*>(impl)) {
        for (const auto& part : {csr->compressed_indices(), csr->plain_indices(), csr->values()}) add_storages(part, is_found);
      }
    } else if (const c10::Storage& storage = impl->unsafe_storage()) {
      // A weak reference made from a borrowed strong one: a real copy could wake the storage's Python object.
      auto borrowed = c10::intrusive_ptr<c10::StorageImpl>::reclaim(storage.unsafeGetStorageImpl());
      const bool maybe_older = is_found || (!storage.unique() && !may_be_saved_);
      all.push_back({make_ref<WeakStorage>(borrowed), Kind::Storage, inner_, maybe_older, false});
      borrowed.release();
    }
  }

  bool inner_, in_place_;
  bool may_be_saved_ = false;
};

inline bool is_backward_node(std::string_view name) { return name.starts_with("autograd::engine::evaluate_function"); }

inline void begin_node() {
  const NodePtr node = torch::autograd::get_current_node();
  // Accumulators are the nodes with the highest sequence number, which is cheaper to test than their type.
  auto* accumulator = node && node->sequence_nr() == UINT64_MAX
                          ? dynamic_cast<torch::autograd::AccumulateGrad*>(node.get())
                          : nullptr;
  hooks->begin_node(make_ref<WeakNode>(node), accumulator ? accumulator->variable.unsafeGetTensorImpl() : nullptr);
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
    const Verdict verdict = hooks->begin(name.data(), reinterpret_cast<uintptr_t>(&call), grad_mode);
    thread = {&call, verdict != Verdict::Ignore, verdict == Verdict::WatchWithoutGrad};
    if (thread.grad_suspended) c10::GradMode::set_enabled(false);
  }
  return nullptr;
}

inline void report_outputs(const at::RecordFunction& call, bool outermost) noexcept {
  Sightings sightings(!outermost, std::string_view(call.name()).ends_with('_'));
  guarded([&] {
    for (const auto& output : call.outputs()) sightings.add(output);
    return true;
  });
  hooks->outputs(sightings.all.data(), sightings.all.size(), outermost);
}

inline void on_end(const at::RecordFunction& call, at::ObserverContext*) {
  ThreadState& thread = this_thread;
  if (thread.outermost == &call) {
    if (thread.grad_suspended) c10::GradMode::set_enabled(true);
    const bool watched = thread.watched;
    if (watched) report_outputs(call, true);
    thread = {};
    if (watched) hooks->end(call.outputs().empty() && std::uncaught_exceptions() > 0);
  } else if (!thread.outermost) {
    if (is_backward_node(call.name())) hooks->end_node();
  } else if (thread.watched && !c10::impl::tls_is_dispatch_key_excluded(c10::DispatchKey::AutogradFunctionality)) {
    // The parts of a composite operator can be saved for backward. Below autograd, nothing outlives its operator.
    report_outputs(call, false);
  }
}

// A callback of its own, since asking for inputs slows every operator. It runs after on_start.
inline std::unique_ptr<at::ObserverContext> on_inputs(const at::RecordFunction& call) {
  if (this_thread.outermost != &call || !this_thread.watched) return nullptr;
  Sightings sightings(false, true);
  guarded([&] {
    for (const auto& input : call.inputs()) sightings.add(input);
    return true;
  });
  hooks->inputs(sightings.all.data(), sightings.all.size(), sightings.any_requires_grad);
  return nullptr;
}

inline void set_callback(at::CallbackHandle& handle, bool on, at::RecordFunctionCallback callback) noexcept {
  guarded([&] {
    if (on && !handle) handle = at::addGlobalCallback(callback.scopes({at::RecordScope::FUNCTION}));
    if (!on && handle) at::removeCallback(std::exchange(handle, 0));
    return true;
  });
}

// Null stops watching. Operators that have already begun still end through the old hooks.
inline void watch(const Hooks* given) noexcept {
  static at::CallbackHandle handle = 0;
  if (given) hooks = given;
  set_callback(handle, given != nullptr, at::RecordFunctionCallback(on_start, on_end).needsOutputs(true));
}

inline void watch_inputs(bool on) noexcept {
  static at::CallbackHandle handle = 0;
  set_callback(handle, on, at::RecordFunctionCallback(on_inputs).needsInputs(true));
}

// Turns libtorch's callback path off on this thread, unless a profiler is using it. Gives whether it is now off.
inline bool silence_thread(bool silent) noexcept {
  return guarded([&] {
    if (silent && (at::hasThreadLocalCallbacks() || !at::isRecordFunctionEnabled())) return false;
    at::enableRecordFunction(!silent);
    return silent;
  });
}

}  // namespace leaktop
