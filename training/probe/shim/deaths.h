// Tells the probe when a tensor, a storage or a node dies, without holding any reference to it.
//
// Their destructors are virtual, and some are inline, so there is no linked address to redirect. Instead each object gets
// a copy of its class's vtable in which the first slots are ours. The copy has the same type information, and the object
// gets its own vtable back as it dies. So an object whose birth was missed is only not counted, and none that is counted
// can die unseen. The copies point into this library, which must therefore never be unloaded.
#pragma once

#include <atomic>
#include <memory>

#include "refs.h"

namespace leaktop {

inline std::atomic<const CounterHooks*> counter_hooks = nullptr;

using Method = void (*)(void*);

struct VtableCopy {
  const Method* original;
  // The offset to the object's top, and its type information.
  Method header[2];
  // TensorImpl has the most virtual functions, which are 32 in torch 2.15.
  Method slots[48];
};

// By a hash of the original's address. It takes no lock, since a fork may come at any moment.
inline std::atomic<VtableCopy*> vtable_copies[4096];

inline std::atomic_ref<const Method*> vtable_of(void* object) { return std::atomic_ref(*static_cast<const Method**>(object)); }

// The slots are the two destructors and then, for an object with intrusive counts, release_resources().
template <Kind kind, int slot>
void dying(void* object) {
  const auto* slots = reinterpret_cast<const char*>(vtable_of(object).load(std::memory_order_relaxed));
  const Method* original = reinterpret_cast<const VtableCopy*>(slots - offsetof(VtableCopy, slots))->original;
  vtable_of(object).store(original, std::memory_order_relaxed);
  counter_hooks.load(std::memory_order_acquire)->died(kind, object);
  original[slot](object);
}

// A shorter vtable is followed by other tables of its library, whose words are copied and never called.
template <Kind kind>
__attribute__((no_sanitize("address"))) VtableCopy* make_copy(const Method* original) {
  auto* copy = new (std::nothrow) VtableCopy{original, {original[-2], original[-1]}, {}};
  if (!copy) return nullptr;
  const volatile Method* slots = original;
  for (Method& slot : copy->slots) slot = *slots++;
  copy->slots[0] = dying<kind, 0>;
  copy->slots[1] = dying<kind, 1>;
  if (kind != Kind::Node || !kSharedNodes) copy->slots[2] = dying<kind, 2>;
  return copy;
}

// Null if there is no room for another class.
template <Kind kind>
const Method* copy_of(const Method* original) {
  const size_t hash = reinterpret_cast<uintptr_t>(original) * 0x9e3779b97f4a7c15 >> 52;
  for (size_t tried = 0; tried < std::size(vtable_copies); ++tried) {
    auto& entry = vtable_copies[(hash + tried) % std::size(vtable_copies)];
    VtableCopy* copy = entry.load(std::memory_order_acquire);
    if (!copy) {
      std::unique_ptr<VtableCopy> fresh(make_copy<kind>(original));
      if (!fresh) return nullptr;
      if (entry.compare_exchange_strong(copy, fresh.get())) copy = fresh.release();
    }
    if (copy->original == original) return copy->slots;
  }
  return nullptr;
}

// Has the death of an object reported. Gives false if it already will be, or cannot be. The caller keeps it alive.
template <Kind kind>
bool follow(void* object) {
  const Method* original = vtable_of(object).load(std::memory_order_acquire);
  const Method* copy = original[0] == dying<kind, 0> ? nullptr : copy_of<kind>(original);
  if (!copy) return false;
  // Two threads may make views of one older storage at once. Other objects are still their maker's alone.
  if (kind == Kind::Storage) return vtable_of(object).compare_exchange_strong(original, copy);
  vtable_of(object).store(copy, std::memory_order_release);
  return true;
}

}  // namespace leaktop
