// Reads a tensor that a Python object holds, for the search of the program's objects.
//
// Another thread may be clearing the tensor's gradient, and torch frees a gradient before it clears the field. So the
// gradient and the storages are given as addresses, and none of them is followed.
#pragma once

#include <ATen/SparseCsrTensorImpl.h>
#include <ATen/SparseTensorImpl.h>

#include "fields.h"
#include "refs.h"

namespace leaktop {

inline const void* storage_address(const at::Tensor& tensor) {
  return tensor.defined() ? tensor.unsafeGetTensorImpl()->unsafe_storage().unsafeGetStorageImpl() : nullptr;
}

inline bool tensor_contents(void* tensor, bool with_operator, TensorContents* contents) noexcept {
  return guarded([&] {
    auto* impl = static_cast<c10::TensorImpl*>(tensor);
    // Before torch 2.10, a tensor's Python object outlives the tensor's last owner by a moment.
    if (impl == c10::UndefinedTensorImpl::singleton() || c10::raw::intrusive_ptr::use_count(impl) == 0) return false;
    contents->is_wrapper = impl->is_python_dispatch();
    if (auto* coo = impl->is_sparse() ? dynamic_cast<at::SparseTensorImpl*>(impl) : nullptr) {
      contents->storage = storage_address(coo->values());
      contents->indices = storage_address(coo->indices());
      contents->is_uncoalesced = !coo->coalesced();
    } else if (auto* csr = dynamic_cast<at::SparseCsrTensorImpl*>(impl)) {
      contents->storage = storage_address(csr->values());
      contents->indices = storage_address(csr->plain_indices());
    } else if (!contents->is_wrapper) {
      contents->storage = impl->unsafe_storage().unsafeGetStorageImpl();
    }
    if (auto* meta = static_cast<torch::autograd::AutogradMeta*>(impl->autograd_meta())) {
      contents->grad = meta->grad_.defined() ? meta->grad_.unsafeGetTensorImpl() : nullptr;
      contents->requires_grad = meta->requires_grad_;
      contents->has_history = static_cast<bool>(meta->grad_fn_);
      if (with_operator && meta->grad_fn_) contents->operator_hash = std::hash<std::string>{}(meta->grad_fn_->name());
    }
    if (TensorFields::is_native(*impl) && !impl->has_symbolic_sizes_strides()) {
      contents->element_bytes = impl->numel() * impl->dtype().itemsize();
      contents->is_scalar = impl->dim() == 0;
    }
    return true;
  });
}

}  // namespace leaktop
