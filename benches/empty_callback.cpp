// The floor under exact mode: what libtorch itself spends on calling back, with each operator's results, a function that does nothing.
#include <ATen/record_function.h>

extern "C" void add_empty_callback() {
  const auto start = [](const at::RecordFunction&) -> std::unique_ptr<at::ObserverContext> { return nullptr; };
  const auto end = [](const at::RecordFunction&, at::ObserverContext*) {};
  at::addGlobalCallback(at::RecordFunctionCallback(start, end).needsOutputs(true).scopes({at::RecordScope::FUNCTION}));
}

// Exact mode leaves out the operators of an optimizer that writes in place, and so does its floor.
extern "C" void set_recording(bool on) { at::enableRecordFunction(on); }
