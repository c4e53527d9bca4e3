// Reads the loss that backward ran on, without ever waiting for a device, and out of sight of profilers and modes.
#pragma once

#include <ATen/ops/empty.h>
#include <ATen/record_function.h>
#include <c10/core/Event.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include <mutex>
#include <optional>

#include "holdable.h"
#include "refs.h"

namespace leaktop {

inline bool read_number(const c10::TensorImpl& impl, double* value) {
  const auto read = [&]<class Number>(Number) { return *value = *static_cast<const Number*>(impl.data()), true; };
  switch (c10::typeMetaToScalarType(impl.dtype())) {
    case at::kFloat: return read(float());
    case at::kDouble: return read(double());
    case at::kHalf: return read(at::Half());
    case at::kBFloat16: return read(at::BFloat16());
    default: return false;
  }
}

// The pinned tensor that a device copies the loss into, and the event that says when it has.
class Landing {
 public:
  // Gives the last loss if it has arrived, and then starts the copy of this one.
  bool exchange(const at::Tensor& loss, double* value) {
    const std::unique_lock<std::mutex> lock(mutex_, std::try_to_lock);
    if (!lock || (arrival_ && !arrival_->query())) return false;
    const bool has_earlier = arrival_ && read_number(*copy_.unsafeGetTensorImpl(), value);
    const at::DisableRecordFunctionGuard unrecorded;
    const c10::impl::ExcludeDispatchKeyGuard plain(c10::python_ks | c10::autograd_dispatch_keyset_with_ADInplaceOrView |
                                                   c10::autocast_dispatch_keyset | c10::functorch_transforms_ks);
    // A copy between dtypes would go through a temporary, and wait for it.
    if (!arrival_ || copy_.dtype() != loss.dtype() || copy_.dim() != loss.dim() || arrival_->device() != loss.device()) {
      arrival_.reset();
      copy_ = at::empty(loss.sizes(), at::TensorOptions().dtype(loss.dtype()).pinned_memory(true));
      arrival_.emplace(loss.device().type());
    }
    copy_.copy_(loss, /*non_blocking=*/true);
    arrival_->record(c10::impl::VirtualGuardImpl(loss.device().type()).getStream(loss.device()));
    return has_earlier;
  }

 private:
  std::mutex mutex_;
  at::Tensor copy_;
  std::optional<c10::Event> arrival_;
};

inline bool read_loss(void* tensor, bool may_copy, double* value) noexcept {
  auto* impl = static_cast<c10::TensorImpl*>(tensor);
  return guarded([&] {
    const bool is_ordinary = is_plain(*impl) && TensorFields::is_native(*impl) && !impl->is_neg() && impl->has_storage();
    if (!is_ordinary || impl->numel() != 1 || !at::isFloatingType(c10::typeMetaToScalarType(impl->dtype()))) return false;
    const c10::Device device = TensorFields::stored_device(*impl);
    if (device.is_cpu()) return impl->data() && read_number(*impl, value);
    if (!device.is_cuda() || !may_copy) return false;
    // Never destroyed, since the driver may be gone by then.
    static auto* landing = new Landing;
    // Borrowed, since another strong reference would need Python's lock.
    using Pointer = c10::intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>;
    at::Tensor loss(Pointer::reclaim(impl));
    const bool has_earlier = guarded([&] { return landing->exchange(loss, value); });
    loss.unsafeReleaseTensorImpl();
    return has_earlier;
  });
}

}  // namespace leaktop
