// Tells the probe when a tensor, a storage or a node is made, at far less cost than an operator's callback.
//
// A hook with the wrong signature would corrupt a call silently. So each takes its type from torch's headers, and its
// symbol from the function's own address. A constructor has neither, but its symbol spells out its parameters.
#pragma once

#include "allocators.h"
#include "table.h"

// The releases that have been tried. In a later one, these very declarations might not compile.
#if defined(__x86_64__) && !LEAKTOP_TORCH_FROM(17)

#include <ATen/EmptyTensor.h>
#include <ATen/native/Resize.h>
#include <ATen/ops/set_native.h>
#include <torch/csrc/autograd/engine.h>

#include <cerrno>

#include "deaths.h"
#include "known_graph.h"
#include "observer.h"
#include "slots.h"

namespace leaktop {

inline const CounterHooks& counters() { return *counter_hooks.load(std::memory_order_acquire); }

// A storage's constructor is inline, so it is found when a tensor gets it.
inline void see_storage_of(const c10::TensorImpl& tensor) {
  c10::StorageImpl* storage = tensor.unsafe_storage().unsafeGetStorageImpl();
  if (storage && is_holdable(*storage) && follow<Kind::Storage>(storage)) counters().born(Kind::Storage, storage, size_of(*storage));
}

inline void see_node(Node* node) {
  if (node && follow<Kind::Node>(node)) counters().born(Kind::Node, node, {});
}

// Shows the probe a failed allocation in a step that is not traced, as if it were an operator's.
inline void see_refusal() noexcept {
  if (is_tracing || !output_callback || this_thread.outermost) return;
  const int error = errno;
  hooks->resume();
  const auto depth = reinterpret_cast<uintptr_t>(__builtin_frame_address(0));
  const bool is_watched = hooks->begin("aten::empty", depth, false, false) != Treatment::Ignore;
  errno = error;
  if (is_watched) hooks->end(true);
}

// What each hook does around the function that it stands in for. `call` runs that with the hook's arguments.
struct MakesTensor {
  static void around(auto call, c10::TensorImpl* tensor, auto&...) {
    call();
    if (follow<Kind::Tensor>(tensor)) counters().born(Kind::Tensor, tensor, {});
    see_storage_of(*tensor);
  }
};

struct MakesAccumulator {
  static void around(auto call, torch::autograd::AccumulateGrad* node, auto&) { call(), see_node(node); }
};

struct SetsEdge {
  static decltype(auto) around(auto call, auto&, const torch::autograd::Edge& edge) { return see_node(edge.function.get()), call(); }
};

struct SetsStorage {
  static at::Tensor& around(auto call, auto&...) {
    at::Tensor& tensor = call();
    see_storage_of(*tensor.unsafeGetTensorImpl());
    return tensor;
  }
};

struct Allocates {
  static decltype(auto) around(auto call, auto&...) {
    try {
      return call();
    } catch (const c10::Error&) {
      see_refusal();
      throw;
    }
  }
};

struct Resizes {
  static void around(auto call, c10::StorageImpl* storage, auto&) {
    Allocates::around(call);
    counters().resized(storage, size_of(*storage));
  }
};

struct RunsNode {
  static void around(auto call, auto&...) { counters().node_runs(), call(); }
};

// `kNumber` tells apart hooks of the same kind and type, since each has its own original.
template <class Does, class Function, int kNumber = 0>
struct Hook;

template <class Does, class Result, class... Arguments, int kNumber>
struct Hook<Does, Result (*)(Arguments...), kNumber> {
  static inline Result (*original)(Arguments...);

  static Result run(Arguments... arguments) {
    return Does::around([&]() -> Result { return original(std::forward<Arguments>(arguments)...); }, arguments...);
  }

  static bool add(Slots& slots, const char* symbol) {
    return slots.add(symbol, reinterpret_cast<void*>(run), reinterpret_cast<void**>(&original));
  }
};

template <class Does, class Result, class Class, class... Arguments, int kNumber>
struct Hook<Does, Result (Class::*)(Arguments...), kNumber> : Hook<Does, Result (*)(Class*, Arguments...), kNumber> {};

// The pointer to a member function that is not virtual begins with its address too.
inline const char* symbol_of(auto function) {
  void* address;
  std::memcpy(&address, &function, sizeof address);
  Dl_info info;
  return dladdr(address, &info) && info.dli_saddr == address ? info.dli_sname : nullptr;
}

template <class Does, int kNumber = 0>
bool hook(Slots& slots, auto function, const char* symbol = nullptr) {
  return Hook<Does, decltype(function), kNumber>::add(slots, symbol ? symbol : symbol_of(function));
}

// Only the constructors of complete objects are hooked. A subclass's would replace the vtable that we have given it.
template <class Does, class Class, class... Arguments>
  requires std::is_constructible_v<Class, Arguments...>
bool hook_constructor(Slots& slots, const char* symbol) {
  return Hook<Does, void (*)(Class*, Arguments...)>::add(slots, symbol);
}

// Gives whether this libtorch has every function.
inline bool add_hooks(Slots& slots) {
  namespace autograd = torch::autograd;
  using c10::DispatchKeySet, c10::Storage, c10::TensorImpl, caffe2::TypeMeta;
  using SetStorage = at::Tensor& (*)(at::Tensor&, at::Storage, int64_t, at::IntArrayRef, at::IntArrayRef);
  const SetStorage set_storage = at::native::set_storage_cpu_;
  // These two are in libtorch_cuda, which the shim is not linked with. They are declared as their twins for the CPU are.
  hook<Resizes, 1>(slots, at::native::resize_bytes_cpu, "_ZN2at6native17resize_bytes_cudaEPN3c1011StorageImplEm");
  hook<SetsStorage, 1>(slots, set_storage, "_ZN2at6native17set_storage_cuda_ERNS_6TensorEN3c107StorageElNS3_8ArrayRefIlEES6_");
  return hook_constructor<MakesTensor, TensorImpl, Storage&&, DispatchKeySet, TypeMeta>(
             slots, "_ZN3c1010TensorImplC1EONS_7StorageENS_14DispatchKeySetEN6caffe28TypeMetaE") &&
         hook_constructor<MakesTensor, TensorImpl, TensorImpl::ImplType, Storage&&, DispatchKeySet, TypeMeta>(
             slots, "_ZN3c1010TensorImplC1ENS0_8ImplTypeEONS_7StorageENS_14DispatchKeySetEN6caffe28TypeMetaE") &&
         hook_constructor<MakesTensor, TensorImpl, DispatchKeySet, TypeMeta, std::optional<c10::Device>>(
             slots, "_ZN3c1010TensorImplC1ENS_14DispatchKeySetEN6caffe28TypeMetaESt8optionalINS_6DeviceEE") &&
         hook_constructor<MakesAccumulator, autograd::AccumulateGrad, at::Tensor>(
             slots, "_ZN5torch8autograd14AccumulateGradC1EN2at6TensorE") &&
         hook<SetsEdge, 0>(slots, autograd::impl::set_gradient_edge) && hook<SetsEdge, 1>(slots, autograd::impl::rebase_history) &&
         hook<Resizes>(slots, at::native::resize_bytes_cpu) && hook<SetsStorage>(slots, set_storage) &&
         hook<Allocates>(slots, at::detail::empty_generic) && hook<Allocates>(slots, at::detail::empty_strided_generic) &&
         hook<RunsNode>(slots, &autograd::Engine::evaluate_function);
}

// Null ends the reports of births. Those objects that are alive still report their deaths.
inline Counting count(const CounterHooks* given) noexcept {
  static Slots* const slots = [] {
    auto* slots = new Slots;
    if (!guarded([&] { return add_hooks(*slots) && slots->find(); })) delete std::exchange(slots, nullptr);
    return slots;
  }();
  if (given) counter_hooks = given;
  return slots && slots->redirect(given != nullptr) ? Counting::Works : Counting::CannotHook;
}

// Older releases keep the object together with its interpreter.
inline bool is_filled(const auto* slot) {
  if constexpr (requires { slot->load_pyobj(); }) {
    return slot->load_pyobj() != nullptr;
  } else {
    return slot->_unchecked_untagged_pyobj() != nullptr;
  }
}

inline bool has_python_object(void* tensor) noexcept { return is_filled(static_cast<c10::TensorImpl*>(tensor)->pyobj_slot()); }

}  // namespace leaktop

#else

namespace leaktop {
inline Counting count(const CounterHooks*) noexcept { return Counting::NotTried; }
inline void with_known_graph(void*, void (*)(void*)) noexcept {}
inline bool has_python_object(void*) noexcept { return false; }
}  // namespace leaktop

#endif
