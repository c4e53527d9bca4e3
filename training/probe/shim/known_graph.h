// Makes a small graph on which the counters are checked, since a build of libtorch may call past our hooks.
//
// It runs no operator, and no backward: that would start the engine's threads, after which the program could not fork.
#pragma once

#include <ATen/EmptyTensor.h>

#include "refs.h"

namespace leaktop {

// It is given its sequence number, so that those of the program's nodes stay as they would have been.
struct KnownNode : Node {
  KnownNode() : Node(uint64_t{0}) {}
  torch::autograd::variable_list apply(torch::autograd::variable_list&&) override { return {}; }
};

// It is a template so that only the branch for this release is compiled.
template <class Known>
NodePtr make_node() {
  if constexpr (kSharedNodes) {
    return std::make_shared<Known>();
  } else {
    return c10::make_intrusive<Known>();
  }
}

// Calls `look` while 3 tensors, 2 nodes and storages of 40 bytes are alive, and again when they are dead. Some have a
// weak reference left by then, and so have died by another function.
inline void with_known_graph(void* sink, void (*look)(void* sink)) noexcept {
  guarded([&] {
    namespace impl = torch::autograd::impl;
    const c10::InferenceMode inference(false);
    at::Tensor leaf = at::detail::empty_cpu({4}, at::kFloat), result = at::detail::empty_strided_cpu({6}, {1}, at::kFloat);
    auto copy = leaf.unsafeGetTensorImpl()->shallow_copy_and_detach(c10::VariableVersion(0), true);
    leaf.unsafeGetTensorImpl()->set_requires_grad(true);
    NodePtr node = make_node<KnownNode>();
    node->add_next_edge(impl::gradient_edge(leaf));
    impl::rebase_history(result, {node, node->add_input_metadata(result)});
    look(sink);
    const std::tuple weak(WeakTensor(result.getIntrusivePtr()), result.storage().getWeakStorageImpl(), WeakNode(node));
    leaf.reset(), result.reset(), copy.reset(), node.reset();
    look(sink);
    return true;
  });
}

}  // namespace leaktop
