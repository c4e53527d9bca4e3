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
#include <vector>

#include "refs.h"

namespace leaktop {

inline bool has_in_type_name(const NodePtr& node, std::string_view part) {
  return std::string_view(typeid(*node).name()).find(part) != std::string_view::npos;
}

// Gives false if the memory cannot be read.
inline bool copy_words(uintptr_t* words, uintptr_t from, size_t bytes) {
  const iovec local{words, bytes}, remote{reinterpret_cast<void*>(from), bytes};
  return process_vm_readv(getpid(), &local, 1, &remote, 1, 0) == static_cast<ssize_t>(bytes);
}

// The words of a node after those of its base class.
inline c10::ArrayRef<uintptr_t> own_words(const NodePtr& node) {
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
  // A compiled model saves all its activations in one list.
  constexpr size_t kStride = sizeof(torch::autograd::SavedVariable), kLongest = 4096;
  if (begin < 4096 || end <= begin || capacity < end || (end - begin) % kStride || (capacity - begin) % kStride) return;
  if (end - begin > kLongest * kStride) return;
  std::vector<uintptr_t> words((end - begin) / sizeof(uintptr_t));
  if (!copy_words(words.data(), begin, end - begin)) return;
  // A stale vector may point at memory that is now an array of other tensors.
  for (size_t index = 0; index < words.size(); index += kStride / sizeof(uintptr_t)) {
    if (may_be_saved_variable(c10::ArrayRef(words).slice(index))) take(sink, words[index]);
  }
}

inline void offer_lists(c10::ArrayRef<uintptr_t> words, void* sink, TakeWord take) {
  for (size_t index = 2; index < words.size(); ++index) {
    offer_list(words[index - 2], words[index - 1], words[index], sink, take);
  }
}

// The ctx of a Python Function. Older versions keep it as the node's first member.
template <class Pointer>
uintptr_t python_context(const Pointer& node) {
  if constexpr (requires { node->pyobj_slot()->load_pyobj(); }) {
    if (auto* context = node->pyobj_slot()->load_pyobj()) return reinterpret_cast<uintptr_t>(context);
  }
  const auto words = own_words(node);
  return words.empty() ? 0 : words.front();
}

inline void offer_saved(const NodePtr& node, void* sink, TakeWord take) {
  auto* write = dynamic_cast<torch::autograd::CopySlices*>(node.get());
  const NodePtr& saver = write ? write->fn : node;
  if (!saver) return;
  if (has_in_type_name(saver, "6PyNode")) {
    // In every version its list of saved variables ends within so many words, and that of a neighbour does not.
    uintptr_t context[32];
    if (copy_words(context, python_context(saver), sizeof context)) offer_lists(context, sink, take);
  } else if (has_in_type_name(saver, "7CppNode")) {
    offer_lists(own_words(saver), sink, take);
  } else if (has_in_type_name(saver, "autograd9generated")) {
    const auto words = own_words(saver);
    for (size_t index = 0; index < words.size(); ++index) {
      if (may_be_saved_variable(words.slice(index))) take(sink, words[index]);
    }
    offer_lists(words, sink, take);
  }
}

}  // namespace leaktop
