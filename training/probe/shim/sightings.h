// Lists the tensors, storages and nodes behind an operator's inputs or outputs.
#pragma once

#include <algorithm>

#include "holdable.h"
#include "refs.h"

namespace leaktop {

class Sightings {
 public:
  struct Options {
    bool inner = false;           // The operator is part of another.
    bool in_place = false;        // Its tensors existed before it.
    bool found = false;           // The same, although it has not written to them.
    bool grad_suspended = false;  // A fix has turned grad mode off for it.
    bool with_bases = false;      // List the base of every view, with or without a history.
  };

  explicit Sightings(Options options) : options_(options) {}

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

  void add(const at::Tensor& tensor) {
    if (!tensor.defined() || tensor.unsafeGetTensorImpl()->is_wrapped_number()) return;
    // A part that writes in place, as fill_ does within ones, has made nothing unless it has made a node.
    if (options_.inner && options_.in_place && !stored_grad_fn(tensor)) return;
    // A new result has two owners here: the caller and libtorch's record of the call.
    const bool is_found = options_.in_place || options_.found || tensor.use_count() > 2;
    const bool has_history = add_with_node(tensor, options_.inner, is_found);
    // A node shares the storage of the results that it saves, so there sharing is no sign of age.
    may_be_saved_ = may_be_saved_ || (has_history && !view_meta(tensor));
    any_requires_grad = any_requires_grad || tensor.unsafeGetTensorImpl()->requires_grad();
    add_storages(tensor, is_found);
    if (auto* view = view_meta(tensor)) {
      // Writing through a view changes the history of its base.
      if (has_history || options_.with_bases) add_with_node(view->get_backward_view().base_, true, options_.in_place);
      // libtorch would refuse a later write to a view made under no_grad, which the program did not ask for.
      using torch::autograd::CreationMeta;
      if (options_.grad_suspended && view->get_creation_meta() == CreationMeta::NO_GRAD_MODE) {
        view->set_creation_meta(CreationMeta::DEFAULT);
      }
    }
  }

 private:
  // Gives whether the tensor has a node.
  bool add_with_node(const at::Tensor& tensor, bool inner, bool is_found) {
    if (!tensor.defined()) return false;
    c10::TensorImpl* impl = tensor.unsafeGetTensorImpl();
    const NodePtr* node = stored_grad_fn(tensor);
    if (is_holdable(*impl)) {
      Sighting& seen = push(make_ref<WeakTensor>(tensor.getIntrusivePtr()), Kind::Tensor, inner, is_found);
      seen.carries_grad = !node && (tensor.is_floating_point() || tensor.is_complex());
    } else if (const at::Tensor* wrapped = inner_tensor(impl)) {
      add_with_node(*wrapped, inner, is_found);
    }
    if (node) push(make_ref<WeakNode>(*node), Kind::Node, inner, false);
    return node != nullptr;
  }

  void add_storages(const at::Tensor& tensor, bool is_found) {
    if (!tensor.defined()) return;
    c10::TensorImpl* impl = tensor.unsafeGetTensorImpl();
    if (is_plain(*impl)) return add_storage(impl->unsafe_storage(), shape_of(*impl), is_found);
    if (auto* coo = dynamic_cast<at::SparseTensorImpl*>(impl)) {
      for (const auto& part : {coo->indices(), coo->values()}) add_storages(part, is_found);
    } else if (auto* csr = dynamic_cast<at::SparseCsrTensorImpl*>(impl)) {
      for (const auto& part : {csr->compressed_indices(), csr->plain_indices(), csr->values()}) add_storages(part, is_found);
    } else if (const at::Tensor* wrapped = inner_tensor(impl)) {
      add_storages(*wrapped, is_found);
    } else {
      add_storage(impl->unsafe_storage(), {{}, kUnknownRank, 0}, is_found);
    }
  }

  static Shape shape_of(const c10::TensorImpl& impl) {
    Shape shape{{}, kUnknownRank, 0};
    if (!TensorFields::is_native(impl) || impl.has_symbolic_sizes_strides()) return shape;
    const auto sizes = impl.sizes();
    if (sizes.size() > std::size(shape.sizes) || impl.numel() > UINT32_MAX) return shape;
    // A slice, or a tensor that was expanded, says nothing true of its storage.
    c10::StorageImpl* storage = impl.unsafe_storage().unsafeGetStorageImpl();
    if (!storage || !is_holdable(*storage) || !impl.dtype_initialized()) return shape;
    if (impl.numel() * impl.dtype().itemsize() != plain_size_of(*storage).bytes) return shape;
    std::ranges::copy(sizes, shape.sizes);
    shape.rank = sizes.size();
    shape.dtype = static_cast<int8_t>(c10::typeMetaToScalarType(impl.dtype()));
    return shape;
  }

  void add_storage(const c10::Storage& storage, const Shape& shape, bool is_found) {
    if (!storage || !is_holdable(*storage.unsafeGetStorageImpl())) return;
    const StorageSize size = size_of(*storage.unsafeGetStorageImpl());
    // A weak reference made from a borrowed strong one: a real copy could wake the storage's Python object.
    auto borrowed = c10::intrusive_ptr<c10::StorageImpl>::reclaim(storage.unsafeGetStorageImpl());
    const Ref ref = make_ref<WeakStorage>(borrowed);
    borrowed.release();
    Sighting& seen = push(ref, Kind::Storage, options_.inner, is_found || (!storage.unique() && !may_be_saved_));
    seen.size = size;
    seen.shape = shape;
    seen.is_written = options_.in_place;
  }

  Sighting& push(Ref ref, Kind kind, bool inner, bool maybe_older) {
    return all.emplace_back(Sighting{ref, {}, {}, kind, inner, maybe_older, false, false});
  }

  Options options_;
  bool may_be_saved_ = false;
};

}  // namespace leaktop
