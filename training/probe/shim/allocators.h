// libtorch's allocators, as each release gives access to them. Null is one that cannot be asked.
#pragma once

#include <ATen/core/CachingHostAllocator.h>
#include <c10/core/CachingDeviceAllocator.h>
#include <torch/csrc/api/include/torch/version.h>

#define LEAKTOP_TORCH_FROM(minor) (TORCH_VERSION_MAJOR > 2 || TORCH_VERSION_MINOR >= (minor))

// Before 2.9 only CUDA's own interface has the statistics. The build defines this where it has CUDA's headers.
#if !LEAKTOP_TORCH_FROM(9) && defined(LEAKTOP_CUDA_HEADERS)
#include <c10/cuda/CUDACachingAllocator.h>
#endif

namespace leaktop {

inline std::optional<c10::CachingDeviceAllocator::DeviceStats> device_stats([[maybe_unused]] c10::Device device) {
#if LEAKTOP_TORCH_FROM(9)
  auto* allocator = c10::getDeviceAllocator(device.type());
  if (allocator->initialized()) return allocator->getDeviceStats(device.index());
#elif defined(LEAKTOP_CUDA_HEADERS)
  auto* allocator = c10::cuda::CUDACachingAllocator::get();
  if (device.is_cuda() && allocator->initialized()) return allocator->getDeviceStats(device.index());
#endif
  return std::nullopt;
}

#if LEAKTOP_TORCH_FROM(8)
inline auto* pinned_allocator() { return at::getHostAllocator(at::kCUDA); }
#else
inline c10::Allocator* pinned_allocator() { return nullptr; }
#endif

}  // namespace leaktop
