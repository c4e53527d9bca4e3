// Weak references to tensors, storages and autograd nodes, in the form that the probe stores.
#pragma once

#include <ATen/MapAllocator.h>
#include <c10/core/CPUAllocator.h>
#include <dlfcn.h>
#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/variable.h>

#include <cstring>
#include <type_traits>
#include <typeinfo>

#include "allocators.h"
#include "table.h"

namespace leaktop {

using torch::autograd::Node;

// Nodes are held by std::shared_ptr up to torch 2.12, and by c10::intrusive_ptr from 2.13.
using NodePtr = decltype(torch::autograd::Edge::function);
constexpr bool kSharedNodes = std::is_same_v<NodePtr, std::shared_ptr<Node>>;
using WeakNode = std::conditional_t<kSharedNodes, std::weak_ptr<Node>, c10::weak_intrusive_ptr<Node>>;
using WeakTensor = c10::weak_intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>;
using WeakStorage = c10::weak_intrusive_ptr<c10::StorageImpl>;

// Builds a weak pointer inside a Ref. A weak_ptr fills both words, its control block second.
template <class Weak, class From>
Ref make_ref(const From& from) {
  static_assert(sizeof(Weak) <= sizeof(Ref));
  alignas(Ref) unsigned char bytes[sizeof(Ref)];
  new (bytes) Weak(from);
  Ref ref{};
  std::memcpy(&ref, bytes, sizeof(Weak));
  if (sizeof(Weak) < sizeof(Ref)) ref.owner = ref.object;
  return ref;
}

// The weak pointer in a Ref, which stays the owner.
template <class Weak>
class Borrowed {
 public:
  explicit Borrowed(const Ref* ref) { std::memcpy(bytes_, ref, sizeof(Weak)); }
  Weak& operator*() { return *std::launder(reinterpret_cast<Weak*>(bytes_)); }
  Weak* operator->() { return &**this; }

 private:
  alignas(Weak) unsigned char bytes_[sizeof(Weak)];
};

template <class Visit>
auto with_weak(Kind kind, const Ref* ref, Visit visit) {
  if (kind == Kind::Tensor) return visit(*Borrowed<WeakTensor>(ref));
  if (kind == Kind::Storage) return visit(*Borrowed<WeakStorage>(ref));
  return visit(*Borrowed<WeakNode>(ref));
}

inline bool is_alive(Kind kind, const Ref* ref) noexcept {
  return with_weak(kind, ref, [](auto& weak) { return !weak.expired(); });
}

inline Ref copy(Kind kind, const Ref* ref) noexcept {
  return with_weak(kind, ref, [](auto& weak) { return make_ref<std::decay_t<decltype(weak)>>(weak); });
}

inline void release(Kind kind, Ref* ref) noexcept {
  with_weak(kind, ref, [](auto& weak) { std::destroy_at(&weak); });
}

inline at::Tensor lock_tensor(const Ref* ref) { return at::Tensor(Borrowed<WeakTensor>(ref)->lock()); }
inline NodePtr lock_node(const Ref* ref) { return Borrowed<WeakNode>(ref)->lock(); }

// The node as it is stored. Tensor::grad_fn() would build a new one for a view whose base has changed.
inline const NodePtr* stored_grad_fn(const at::TensorBase& tensor) {
  auto* meta = static_cast<torch::autograd::AutogradMeta*>(tensor.unsafeGetTensorImpl()->autograd_meta());
  return meta && meta->grad_fn_ ? &meta->grad_fn_ : nullptr;
}

inline torch::autograd::DifferentiableViewMeta* view_meta(const at::TensorBase& tensor) {
  auto* meta = static_cast<torch::autograd::AutogradMeta*>(tensor.unsafeGetTensorImpl()->autograd_meta());
  auto* view = meta && meta->is_view_ ? static_cast<torch::autograd::DifferentiableViewMeta*>(meta) : nullptr;
  return view && view->has_bw_view() ? view : nullptr;
}

inline Device device_of(c10::Device device) { return {static_cast<int8_t>(device.type()), device.index()}; }

// The `file_system` sharing strategy has its allocator in libshm, which Python's torch loads and a tch program does not.
// This is THManagedMapAllocator::fromDataPtr. It is looked up as the shim loads, so that no operator waits for the loader.
inline const auto managed_mapping_of = [] {
  void* library = dlopen("libshm.so", RTLD_LAZY | RTLD_NOLOAD);
  void* function = library ? dlsym(library, "_ZN21THManagedMapAllocator11fromDataPtrERKN3c107DataPtrE") : nullptr;
  return reinterpret_cast<void* (*)(const c10::DataPtr&)>(function);
}();

inline Backing backing_of(c10::StorageImpl& storage, const c10::DataPtr& data) {
  if (!data.device().is_cpu() || storage.allocator() == c10::GetDefaultCPUAllocator()) return Backing::Plain;
  if (storage.allocator() && storage.allocator() == pinned_allocator()) return Backing::Pinned;
  if (managed_mapping_of && managed_mapping_of(data)) return Backing::Shared;
  const at::MapAllocator* mapping = at::MapAllocator::fromDataPtr(data);
  return mapping && (mapping->flags() & at::ALLOCATOR_MAPPED_SHAREDMEM) ? Backing::Shared : Backing::Plain;
}

// It reads the storage's own fields, and follows no pointer.
inline StorageSize plain_size_of(c10::StorageImpl& storage) {
  const c10::DataPtr& data = storage._mutable_data_ptr_no_checks();
  // Meta, fake and wrapper tensors report sizes of memory that does not exist.
  return {data.get() && !data.device().is_meta() ? storage.nbytes() : 0, device_of(data.device()), Backing::Plain};
}

inline StorageSize size_of(c10::StorageImpl& storage) {
  StorageSize size = plain_size_of(storage);
  size.backing = backing_of(storage, storage._mutable_data_ptr_no_checks());
  return size;
}

// Runs `body`, and gives false if it throws: no exception may reach Rust.
template <class Body>
bool guarded(Body body) noexcept {
  try {
    return body();
  } catch (...) {
    return false;
  }
}

}  // namespace leaktop
