// What the probe asks of libtorch, behind one C function table. The logic is in Rust.

// This one compiles only if it comes before LegacyBatchedTensorImpl.h, which the others include.
#include <ATen/functorch/BatchedTensorImpl.h>

#include <ATen/core/Tensor.h>
#include <c10/util/accumulate.h>

#include "births.h"
#include "contents.h"
#include "loss.h"
#include "observer.h"
#include "saved.h"

namespace leaktop {
namespace {

using torch::autograd::AutogradMeta;

void give(std::string_view text, void* sink, TakeText take) { take(sink, text.data(), text.size()); }

bool storage_size(const Ref* ref, StorageSize* size) noexcept {
  return guarded([&] {
    const auto storage = Borrowed<WeakStorage>(ref)->lock();
    if (storage) *size = size_of(*storage);
    return static_cast<bool>(storage);
  });
}

// Our weak reference keeps the fields readable. A resize on another thread gives the size before it or after.
bool glance(const Ref* ref, StorageSize* size) noexcept {
  return is_alive(Kind::Storage, ref) && guarded([&] {
    *size = plain_size_of(*static_cast<c10::StorageImpl*>(ref->object));
    return true;
  });
}

bool grad_fn(const Ref* ref, Ref* node) noexcept {
  return guarded([&] {
    const at::Tensor tensor = lock_tensor(ref);
    const NodePtr* stored = tensor.defined() ? stored_grad_fn(tensor) : nullptr;
    if (stored) *node = make_ref<WeakNode>(*stored);
    return stored != nullptr;
  });
}

void next_nodes(const Ref* ref, void* sink, TakeRef take) noexcept {
  if (const NodePtr node = lock_node(ref)) {
    for (const auto& edge : node->next_edges()) {
      if (edge.function) take(sink, make_ref<WeakNode>(edge.function));
    }
  }
}

bool leaf(const Ref* ref, Leaf* leaf) noexcept {
  return guarded([&] { return find_leaf(lock_node(ref).get(), leaf); });
}

template <class Pointer>
const void* identity(const Pointer& node) {
  Ref ref = make_ref<WeakNode>(node);
  const void* owner = ref.owner;
  release(Kind::Node, &ref);
  return owner;
}

bool tensor_facts(const Ref* ref, TensorFacts* facts, void* sink, TakeText take_dtype) noexcept {
  return guarded([&] {
    const at::Tensor tensor = lock_tensor(ref);
    if (!tensor.defined()) return false;
    c10::TensorImpl* impl = tensor.unsafeGetTensorImpl();
    facts->owners = tensor.use_count() - 1;
    facts->storage = impl->unsafe_storage().unsafeGetStorageImpl();
    if (facts->storage) facts->backing = size_of(*impl->unsafe_storage().unsafeGetStorageImpl()).backing;
    if (auto* meta = static_cast<AutogradMeta*>(impl->autograd_meta())) {
      facts->grad_fn = meta->grad_fn_ ? identity(meta->grad_fn_) : nullptr;
      facts->grad = meta->grad_.unsafeGetTensorImpl();
      facts->is_parameter = meta->requires_grad_ && !meta->grad_fn_;
      facts->was_in_graph = identity(meta->grad_accumulator_) != nullptr;
    }
    if (auto* view = view_meta(tensor)) facts->base = view->get_backward_view().base_.unsafeGetTensorImpl();
    give(c10::getDtypeNames(tensor.scalar_type()).first, sink, take_dtype);
    // Symbolic tensors have no plain sizes, and are described without them.
    guarded([&] {
      facts->device = device_of(TensorFields::stored_device(*impl));
      const auto sizes = TensorFields::stored_sizes(*impl);
      facts->element_bytes = c10::multiply_integers(sizes) * impl->dtype().itemsize();
      facts->dimensions = std::min(sizes.size(), std::size(facts->shape));
      std::copy_n(sizes.begin(), facts->dimensions, facts->shape);
      return true;
    });
    return true;
  });
}

bool node_facts(const Ref* ref, NodeFacts* facts, void* sink, TakeText take_name, TakeWord take_saved) noexcept {
  return guarded([&] {
    const NodePtr node = lock_node(ref);
    if (!node) return false;
    auto* accumulator = dynamic_cast<torch::autograd::AccumulateGrad*>(node.get());
    *facts = {accumulator ? accumulator->variable.unsafeGetTensorImpl() : nullptr, accumulator != nullptr};
    give(node->name(), sink, take_name);
    offer_saved(node, sink, take_saved);
    return true;
  });
}

bool digest(const Ref* ref, uint64_t* digest) noexcept {
  return guarded([&] {
    const at::Tensor tensor = lock_tensor(ref);
    if (!tensor.defined() || !TensorFields::is_native(*tensor.unsafeGetTensorImpl())) return false;
    // A dispatch mode of the program's would be asked to make the copy.
    const c10::impl::ExcludeDispatchKeyGuard plain(c10::python_ks);
    const at::Tensor values = tensor.tensor_data().cpu().contiguous();
    *digest = std::hash<std::string_view>{}({static_cast<const char*>(values.const_data_ptr()), values.nbytes()});
    return true;
  });
}

struct Bin {
  std::vector<NodePtr> nodes;
  std::vector<at::Tensor> bases;
};

// detach_() for any tensor. libtorch refuses it on a view, whose tie to its base has to go as well.
bool cut(const Ref* ref, void** bin_pointer) noexcept {
  return guarded([&] {
    const at::Tensor tensor = lock_tensor(ref);
    if (!tensor.defined() || !stored_grad_fn(tensor)) return false;
    if (!*bin_pointer) *bin_pointer = new Bin;
    auto* bin = static_cast<Bin*>(*bin_pointer);
    auto* meta = static_cast<AutogradMeta*>(tensor.unsafeGetTensorImpl()->autograd_meta());
    bin->nodes.push_back(std::exchange(meta->grad_fn_, NodePtr()));
    meta->requires_grad_ = false;
    meta->output_nr_ = 0;
    if (auto* view = view_meta(tensor)) {
      bin->bases.push_back(view->get_backward_view().base_);
      tensor.unsafeGetTensorImpl()->set_autograd_meta(nullptr);
    }
    return true;
  });
}

void empty_bin(void* bin) noexcept { delete static_cast<Bin*>(bin); }

void device_name(Device device, void* sink, TakeText take) noexcept {
  guarded([&] {
    give(c10::Device(static_cast<c10::DeviceType>(device.kind), device.index).str(), sink, take);
    return true;
  });
}

void dtype_name(int8_t dtype, void* sink, TakeText take) noexcept {
  guarded([&] {
    give(c10::getDtypeNames(static_cast<c10::ScalarType>(dtype)).first, sink, take);
    return true;
  });
}

// Older releases of torch do not count these.
uint64_t private_pools(const auto& stats) {
  uint64_t bytes = 0;
  if constexpr (requires { stats.reserved_bytes_by_private_pools; }) {
    for (const auto& pool : stats.reserved_bytes_by_private_pools) bytes += pool.second[0].current;
  }
  return bytes;
}

bool allocator(Device device, AllocatorFacts* facts) noexcept {
  return guarded([&] {
    const auto known = device_stats({static_cast<c10::DeviceType>(device.kind), device.index});
    if (!known) return false;
    const auto& stats = *known;
    const auto now = [](const auto& stat) { return static_cast<uint64_t>(stat[0].current); };
    *facts = {now(stats.requested_bytes), now(stats.allocated_bytes), now(stats.reserved_bytes),
              static_cast<uint64_t>(stats.num_ooms), static_cast<uint64_t>(stats.requested_bytes[0].peak),
              private_pools(stats), now(stats.inactive_split_bytes)};
    return true;
  });
}

// What torch 2.9 calls reserved, later releases call allocated.
uint64_t held_bytes(const auto& stats) {
  if constexpr (requires { stats.reserved_bytes; }) {
    return stats.reserved_bytes.current;
  } else {
    return stats.allocated_bytes.current;
  }
}

bool read_pinned(auto* allocator, uint64_t* bytes) {
  if constexpr (requires { allocator->get_stats(); }) {
    if (allocator) *bytes = held_bytes(allocator->get_stats());
  }
  return allocator != nullptr;
}

bool pinned_bytes(uint64_t* bytes) noexcept {
  return guarded([&] { return read_pinned(pinned_allocator(), bytes); });
}

constexpr Table kTable{
    .torch_version = TORCH_VERSION,
    .watch = watch,
    .watch_inputs = watch_inputs,
    .suspend_callbacks = suspend_callbacks,
    .set_tracing = set_tracing,
    .count = count,
    .with_known_graph = with_known_graph,
    .has_python_object = has_python_object,
    .show = show,
    .is_alive = is_alive,
    .copy = copy,
    .glance = glance,
    .release = release,
    .next_nodes = next_nodes,
    .digest = digest,
    .storage_size = storage_size,
    .grad_fn = grad_fn,
    .leaf = leaf,
    .tensor_facts = tensor_facts,
    .node_facts = node_facts,
    .cut = cut,
    .empty_bin = empty_bin,
    .tensor_contents = tensor_contents,
    .device_name = device_name,
    .dtype_name = dtype_name,
    .allocator = allocator,
    .pinned_bytes = pinned_bytes,
    .read_loss = read_loss,
    .hide_inherited_references = hide_inherited_references,
    .restore_references = restore_references,
};

}  // namespace
}  // namespace leaktop

extern "C" __attribute__((visibility("default"))) const leaktop::Table* leaktop_shim_table() { return &leaktop::kTable; }
