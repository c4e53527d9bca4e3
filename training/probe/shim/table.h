// The C interface between the shim and the probe. src/shim/table.rs mirrors it, and a test there compares the layouts.
#pragma once

#include <cstddef>
#include <cstdint>

namespace leaktop {

enum class Kind : uint8_t { Tensor, Storage, Node };

// A weak reference. `owner` is unique for as long as the reference is held; `object` may be reused sooner.
struct Ref {
  void* object;
  void* owner;
};

struct Device {
  int8_t kind;
  int8_t index;
};

// What kind of host memory a storage has.
enum class Backing : uint8_t { Plain, Pinned, Shared };

struct StorageSize {
  uint64_t bytes;
  Device device;
  Backing backing;
};

// A tensor's sizes, in little room. One that does not fit has `kUnknownRank`.
struct Shape {
  uint32_t sizes[5];
  uint8_t rank;
  int8_t dtype;
};
constexpr uint8_t kUnknownRank = 255;

// An object that an operator touched. The receiver owns the reference.
struct Sighting {
  Ref reference;
  StorageSize size;  // Of a storage.
  Shape shape;       // Of the tensor on a storage.
  Kind kind;
  bool inner;         // The program never got this tensor: it lives inside an operator or behind a view.
  bool maybe_older;   // The operator may have found it rather than made it.
  bool carries_grad;  // A tensor that could have had a history, but has none.
  bool is_written;    // A storage that the operator changed in place.
};

// The tensor behind an accumulator. The receiver owns the reference.
struct Leaf {
  Ref tensor;
  const void* storage;
  uint32_t version;
};

enum class Treatment : uint8_t { Ignore, Watch, WatchWithoutGrad };

// The probe's callbacks. Only outermost operators begin and end. An accumulator ends like any other node.
struct Hooks {
  Treatment (*begin)(const char* name, uintptr_t stack_depth, bool grad_mode, bool in_custom_function);
  void (*inputs)(const Sighting* sightings, size_t count, size_t of_first_input, bool any_requires_grad);
  void (*outputs)(const Sighting* sightings, size_t count, bool outermost);
  void (*end)(bool failed);
  void (*begin_node)(Ref node);
  void (*begin_accumulator)(const Leaf* leaf);
  void (*end_node)(const void* gradient);  // The storage of an accumulator's gradient, or null.
  void (*resume)();                        // Has the rest of the step traced.
  void (*end_optimizer)();                 // An optimizer's step has returned or raised.
};

// The probe's counters. Each birth is followed by one death, which comes before anything of the object is destroyed.
struct CounterHooks {
  void (*born)(Kind kind, const void* object, StorageSize size);
  void (*died)(Kind kind, const void* object);
  void (*resized)(const void* storage, StorageSize size);
  void (*node_runs)();
};

enum class Counting : uint8_t { Works, NotTried, CannotHook };

// Gives a borrowed value to the probe. `sink` is the probe's own.
using TakeText = void (*)(void* sink, const char* text, size_t length);
using TakeRef = void (*)(void* sink, Ref ref);
using TakeWord = void (*)(void* sink, uintptr_t word);

struct TensorFacts {
  int64_t shape[8];
  uint32_t dimensions;
  uint32_t owners;
  uint64_t element_bytes;
  const void* storage;
  const void* grad_fn;
  const void* grad;
  const void* base;
  Device device;
  Backing backing;
  bool is_parameter;
  bool was_in_graph;
};

struct TensorContents {
  const void* storage;
  const void* indices;
  const void* grad;
  uint64_t element_bytes, operator_hash;
  bool requires_grad, has_history, is_scalar, is_wrapper, is_uncoalesced;
};

struct NodeFacts {
  const void* leaf;
  bool is_accumulator;
};

struct AllocatorFacts {
  uint64_t requested, allocated, reserved, failures;
  uint64_t peak;     // Of `requested`, since the program last reset it.
  uint64_t private_pools;  // The part of `reserved` that only CUDA graphs and their like may use.
  uint64_t splits;         // The free parts of segments that are partly in use.
};

struct Shown {
  void* tensor;
  bool is_new;
};

// No function here throws. Those that return bool give false when the object is gone or libtorch refuses.
struct Table {
  const char* torch_version;
  void (*watch)(const Hooks* hooks);
  void (*watch_inputs)(bool on);
  void (*suspend_callbacks)(bool suspended);
  void (*set_tracing)(bool on);
  Counting (*count)(const CounterHooks* hooks);
  void (*with_known_graph)(void* sink, void (*look)(void* sink));
  // Of a tensor whose death the counters hold up.
  bool (*has_python_object)(void* tensor);
  // Reports tensors, which the caller keeps alive, as the results of an operator that no profiler or mode can see.
  void (*show)(const char* name, const Shown* tensors, size_t count);

  // These never touch a strong reference, so they run no Python code.
  bool (*is_alive)(Kind kind, const Ref* ref);
  Ref (*copy)(Kind kind, const Ref* ref);
  bool (*glance)(const Ref* storage, StorageSize* size);

  void (*release)(Kind kind, Ref* ref);
  void (*next_nodes)(const Ref* node, void* sink, TakeRef take);

  // These read or change what an operator may be writing, so no other thread may be in one.
  bool (*digest)(const Ref* tensor, uint64_t* digest);
  bool (*storage_size)(const Ref* storage, StorageSize* size);
  bool (*grad_fn)(const Ref* tensor, Ref* node);
  bool (*leaf)(const Ref* node, Leaf* leaf);
  bool (*tensor_facts)(const Ref* tensor, TensorFacts* facts, void* sink, TakeText take_dtype);
  bool (*node_facts)(const Ref* node, NodeFacts* facts, void* sink, TakeText take_name, TakeWord take_saved);
  // `cut` moves a tensor's history into a bin, and `empty_bin` frees it.
  bool (*cut)(const Ref* tensor, void** bin);
  void (*empty_bin)(void* bin);

  // Of a tensor that a Python object holds, under the GIL.
  bool (*tensor_contents)(void* tensor, bool with_operator, TensorContents* contents);

  void (*device_name)(Device device, void* sink, TakeText take);
  void (*dtype_name)(int8_t dtype, void* sink, TakeText take);
  bool (*allocator)(Device device, AllocatorFacts* facts);
  bool (*pinned_bytes)(uint64_t* bytes);
  // The value of a tensor of one number, which the caller keeps alive. On a device, that of an earlier one.
  bool (*read_loss)(void* tensor, bool may_copy, double* value);
  // In a forked child, takes a live tensor's weak references off its count, and gives their number for putting them back.
  uint32_t (*hide_inherited_references)(void* tensor);
  void (*restore_references)(void* tensor, uint32_t hidden);
};

}  // namespace leaktop
