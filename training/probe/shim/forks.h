// Keeps a forked child from hanging on the mutex of libtorch's list of global callbacks.
//
// A thread takes that mutex to copy the list: at its first operator, after each change, and around each node of
// backward. With our callbacks in the list the copy allocates, and a fork on another thread often lands in the middle of
// it. The child would then wait for ever for a thread that it does not have. libtorch neither guards against that nor
// exports the mutex, so we find it and unlock it in the child.
#pragma once

#include <ATen/record_function.h>
#include <link.h>
#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <mutex>
#include <vector>

namespace leaktop {

// Held while we change the list, and across a fork. So whoever has libtorch's mutex at a fork is only reading the list.
inline std::mutex switching;
inline std::atomic<bool> is_forked = false;

// The layout of libtorch's GlobalCallbackManager: a count of changes, the list as a std::vector, and the mutex.
struct CallbackList {
  size_t version;
  uintptr_t begin, end, capacity;
  pthread_mutex_t mutex;
};
inline CallbackList* callback_list = nullptr;

constexpr size_t kEntryBytes = sizeof(at::RecordFunctionCallbacksEntry);

struct ListSighting {
  volatile CallbackList* list;
  size_t version;
  uintptr_t end;
};

// Adds whatever looks like a short list of callbacks in this library's static data, if the library is libtorch.
inline int add_possible_lists(dl_phdr_info* library, size_t, void* sightings) {
  constexpr size_t kLongest = 256;
  const auto segments = c10::ArrayRef(library->dlpi_phdr, library->dlpi_phnum);
  const auto has_libtorch = [&](const auto& segment) {
    const auto offset = reinterpret_cast<uintptr_t>(&at::addGlobalCallback) - library->dlpi_addr - segment.p_vaddr;
    return segment.p_type == PT_LOAD && offset < segment.p_memsz;
  };
  if (std::ranges::none_of(segments, has_libtorch)) return 0;
  for (const auto& segment : segments) {
    // A writable segment without zero-filled variables holds only the tables of the dynamic linker.
    if (segment.p_type != PT_LOAD || !(segment.p_flags & PF_W) || segment.p_memsz == segment.p_filesz) continue;
    const uintptr_t first = library->dlpi_addr + segment.p_vaddr, last = first + segment.p_memsz - sizeof(CallbackList);
    for (uintptr_t address = first + -first % alignof(CallbackList); address <= last; address += alignof(CallbackList)) {
      auto* list = reinterpret_cast<volatile CallbackList*>(address);
      const uintptr_t used = list->end - list->begin, reserved = list->capacity - list->begin;
      if (used > 0 && used <= reserved && reserved <= kLongest * kEntryBytes && used % kEntryBytes == 0) {
        static_cast<std::vector<ListSighting>*>(sightings)->push_back({list, list->version, list->end});
      }
    }
  }
  return 1;
}

// The list is the one that gets an entry shorter, and a version newer, when a callback is removed. Null if none does.
inline CallbackList* find_callback_list() {
  const at::CallbackHandle decoy = at::addGlobalCallback(at::RecordFunctionCallback(nullptr));
  std::vector<ListSighting> sightings;
  dl_iterate_phdr(add_possible_lists, &sightings);
  at::removeCallback(decoy);
  std::erase_if(sightings, [](const ListSighting& seen) {
    return seen.list->version != seen.version + 1 || seen.list->end != seen.end - kEntryBytes;
  });
  return sightings.size() == 1 ? const_cast<CallbackList*>(sightings.front().list) : nullptr;
}

// In glibc, a plain mutex is 1 when it is locked, and 2 when other threads wait as well.
inline bool is_locked(const pthread_mutex_t& mutex) {
  const auto& state = mutex.__data;
  return (state.__lock == 1 || state.__lock == 2) && state.__count == 0 && state.__kind == PTHREAD_MUTEX_TIMED_NP;
}

inline void after_fork_in_child() {
  is_forked = true;
  switching.unlock();
  if (callback_list && is_locked(callback_list->mutex)) pthread_mutex_init(&callback_list->mutex, nullptr);
}

inline void prepare_for_forks() {
  static std::once_flag once;
  std::call_once(once, [] {
    pthread_atfork([] { switching.lock(); }, [] { switching.unlock(); }, after_fork_in_child);
    const std::lock_guard lock(switching);
    callback_list = find_callback_list();
  });
}

// libtorch refuses to swap a tensor that has weak references. Those that a child has inherited belong to its parent's
// monitor, which the child must not touch, so they are taken off the count for the length of a swap.
inline uint32_t hide_inherited_references(void* tensor) noexcept {
  auto* impl = static_cast<c10::TensorImpl*>(tensor);
  if (!is_forked || impl == c10::UndefinedTensorImpl::singleton()) return 0;
  auto borrowed = c10::intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>::reclaim(impl);
  // The strong references together count as one weak one.
  const uint32_t hidden = borrowed.weak_use_count() - 1;
  borrowed.release();
  for (uint32_t count = 0; count < hidden; ++count) c10::raw::weak_intrusive_ptr::decref(impl);
  return hidden;
}

inline void restore_references(void* tensor, uint32_t hidden) noexcept {
  for (; hidden > 0; --hidden) c10::raw::weak_intrusive_ptr::incref(static_cast<c10::TensorImpl*>(tensor));
}

}  // namespace leaktop
