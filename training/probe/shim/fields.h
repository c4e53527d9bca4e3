// Reads what a tensor stores about itself.
//
// sizes(), numel() and device() obey the policies of a Python subclass. That would run the program's code in the
// middle of ours, and an exception in it would stay set, to be raised on some later line of the program.
#pragma once

#include <c10/core/TensorImpl.h>

namespace leaktop {

// No object of this type exists. Deriving is how C++ lets protected members be named.
struct TensorFields : c10::TensorImpl {
  static c10::IntArrayRef stored_sizes(const c10::TensorImpl& impl) { return (impl.*&TensorFields::sizes_default)(); }
  static c10::Device stored_device(const c10::TensorImpl& impl) { return (impl.*&TensorFields::device_default)(); }

  // Whether libtorch's own functions may be called on it without reaching Python.
  static bool is_native(const c10::TensorImpl& impl) {
    return !impl.is_python_dispatch() && !(impl.*&TensorFields::matches_custom)(SizesStridesPolicy::CustomStrides);
  }
};

}  // namespace leaktop
