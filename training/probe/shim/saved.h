// Finds the tensors that a node has saved for backward.
//
// libtorch has no general way to ask. So this reads the node's memory as a conservative garbage
// collector would, and offers its words; the probe keeps those that are addresses of live tensors.
// No word is followed as a pointer, except through the kernel, which fails rather than faults.
#pragma once

#include <malloc.h>
#include <sys/uio.h>
#include <torch/csrc/autograd/functions/tensor.h>
#include <unistd.h>

#include <string_view>
#include <typeinfo>

#include "refs.h"

namespace leaktop {

// The words of a generated node after those of its base class.
inline c10::ArrayRef<uintptr_t> own_words(const NodePtr& node) {
  if (std::string_view(typeid(*node).name()).find("autograd9generated") == std::string_view::npos) return {};
  auto* start = static_cast<char*>(dynamic_cast<void*>(node.get()));
  char* block = start;
  if constexpr (kSharedNodes) {
    // make_shared puts the node right behind its two-word control block.
    Ref ref = make_ref<WeakNode>(node);
    if (static_cast<char*>(ref.owner) + 2 * sizeof(void*) == start) block = static_cast<char*>(ref.owner);
    release(Kind::Node, &ref);
  }
  const char* end = block + malloc_usable_size(block);
  const char* first = start + sizeof(Node);
  return {reinterpret_cast<const uintptr_t*>(first), end > first ? (end - first) / sizeof(uintptr_t) : 0};
}

// Padding holds stale addresses. A SavedVariable is long, and its tensor is followed by a null forward gradient.
inline bool may_be_saved_variable(c10::ArrayRef<uintptr_t> words) {
  return words.size() * sizeof(uintptr_t) >= sizeof(torch::autograd::SavedVariable) && !words[1] && !words[2];
}

// If the words look like a std::vector<SavedVariable>, offers the first word of each element: its tensor.
inline void offer_list(uintptr_t begin, uintptr_t end, uintptr_t capacity, void* sink, TakeWord take) {
  constexpr size_t kStride = sizeof(torch::autograd::SavedVariable), kLongest = 16;
  if (begin < 4096 || end <= begin || capacity < end || (end - begin) % kStride || (capacity - begin) % kStride) return;
  uintptr_t words[kLongest * kStride / sizeof(uintptr_t)];
  const size_t bytes = std::min(end - begin, sizeof words);
  const iovec to{words, bytes}, from{reinterpret_cast<void*>(begin), bytes};
  if (process_vm_readv(getpid(), &to, 1, &from, 1, 0) != static_cast<ssize_t>(bytes)) return;
  for (size_t offset = 0; offset < bytes; offset += kStride) take(sink, words[offset / sizeof(uintptr_t)]);
}

inline void offer_saved(const NodePtr& node, void* sink, TakeWord take) {
  auto* write = dynamic_cast<torch::autograd::CopySlices*>(node.get());
  const NodePtr& saver = write ? write->fn : node;
  if (!saver) return;
  const auto words = own_words(saver);
  for (size_t index = 0; index < words.size(); ++index) {
    if (may_be_saved_variable(words.slice(index))) take(sink, words[index]);
    if (index >= 2) offer_list(words[index - 2], words[index - 1], words[index], sink, take);
  }
}

}  // namespace leaktop
