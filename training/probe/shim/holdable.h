// Says which objects a weak reference may point to.
//
// While a weak reference exists, a dead object's destructor does not run; only release_resources() does. So a subclass
// that owns more than its base class, and does not release it there, would keep that alive for as long as we look.
//
//   Releases all that it owns    TensorImpl, SparseTensorImpl, OpaqueTensorImpl (MKL-DNN), StorageImpl
//   Owns an inner tensor         both BatchedTensorImpls, FunctionalTensorWrapper, SparseCsrTensorImpl
//   Owns something else          NestedTensorImpl (sizes), QTensorImpl (scales), LTCTensorImpl, LlgaTensorImpl,
//                                FunctionalStorageImpl, TensorWrapper
//
// Only the first row is held. The second is counted as its inner tensor. Of the third, and of any subclass that is not
// listed, only the storage and the node are counted. TensorWrapper's header does not compile from a wheel, but its inner
// tensor is seen anyway, as the result of the operator one level down.
#pragma once

#include <ATen/FunctionalTensorWrapper.h>
#include <ATen/LegacyBatchedTensorImpl.h>
#include <ATen/SparseCsrTensorImpl.h>
#include <ATen/SparseTensorImpl.h>
#include <ATen/functorch/BatchedTensorImpl.h>

#include <string_view>
#include <typeinfo>

#include "fields.h"

namespace leaktop {

inline bool is_plain(const c10::TensorImpl& impl) { return typeid(impl) == typeid(c10::TensorImpl); }

inline bool is_holdable(const c10::TensorImpl& impl) {
  // OpaqueTensorImpl is a template over a handle that has no public header.
  return is_plain(impl) || typeid(impl) == typeid(at::SparseTensorImpl) ||
         std::string_view(typeid(impl).name()).starts_with("N2at16OpaqueTensorImplI");
}

inline bool is_holdable(const c10::StorageImpl& impl) { return typeid(impl) == typeid(c10::StorageImpl); }

// The tensor that has a wrapper's data, or null if `impl` is no wrapper.
inline const at::Tensor* inner_tensor(c10::TensorImpl* impl) {
  if (auto* batched = dynamic_cast<at::functorch::BatchedTensorImpl*>(impl)) return &batched->value();
  if (auto* functional = dynamic_cast<at::FunctionalTensorWrapper*>(impl)) return &functional->value();
  if (auto* batched = dynamic_cast<at::BatchedTensorImpl*>(impl)) return &batched->value();
  if (auto* compressed = dynamic_cast<at::SparseCsrTensorImpl*>(impl)) return &compressed->values();
  return nullptr;
}

}  // namespace leaktop
